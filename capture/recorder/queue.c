#include "capture/recorder/queue.h"

#include "core/clock.h"
#include "core/mem.h"

#define PACKET_CHUNKS_MAX 96
/* More spare chunks than this are freed, so that one burst does not pin memory for months. */
#define SPARE_CHUNKS_MAX 8

void queue_init(struct queue *queue)
{
	*queue = (struct queue){ .lock = PTHREAD_MUTEX_INITIALIZER,
				 .filled = PTHREAD_COND_INITIALIZER };
}

struct chunk *queue_borrow(struct queue *queue, enum chunk_kind kind, uint32_t index)
{
	pthread_mutex_lock(&queue->lock);
	const bool allowed =
		queue->in_use < (kind == CHUNK_SERIAL ? ALL_CHUNKS_MAX : PACKET_CHUNKS_MAX);
	struct chunk *chunk = allowed ? queue->spare : NULL;

	if (chunk)
		queue->spare = chunk->next;
	queue->in_use += allowed;
	pthread_mutex_unlock(&queue->lock);
	if (!allowed)
		return NULL;
	if (!chunk)
		chunk = mem_resize(NULL, 1, sizeof(*chunk) + CHUNK_SIZE);
	*chunk = (struct chunk){ .kind = kind, .index = index, .data = (uint8_t *)(chunk + 1) };
	return chunk;
}

void queue_submit(struct queue *queue, struct chunk **chunk)
{
	if (!*chunk)
		return;
	pthread_mutex_lock(&queue->lock);
	if (queue->first)
		queue->last->next = *chunk;
	else
		queue->first = *chunk;
	queue->last = *chunk;
	if ((*chunk)->kind != CHUNK_COMMAND)
		queue->waiting[(*chunk)->kind][(*chunk)->index]++;
	pthread_mutex_unlock(&queue->lock);
	pthread_cond_signal(&queue->filled);
	*chunk = NULL;
}

void queue_offer(struct queue *queue, struct chunk **chunk)
{
	if (!*chunk)
		return;
	pthread_mutex_lock(&queue->lock);
	const bool idle = queue->waiting[(*chunk)->kind][(*chunk)->index] == 0;

	pthread_mutex_unlock(&queue->lock);
	if (idle)
		queue_submit(queue, chunk);
}

void queue_command(struct queue *queue, enum command_type command, uint32_t index)
{
	struct chunk *chunk = mem_zeroed(1, sizeof(*chunk));

	*chunk = (struct chunk){ .kind = CHUNK_COMMAND, .command = command, .index = index };
	queue_submit(queue, &chunk);
}

void queue_wake(struct queue *queue)
{
	pthread_mutex_lock(&queue->lock);
	queue->woken = true;
	pthread_mutex_unlock(&queue->lock);
	pthread_cond_signal(&queue->filled);
}

struct chunk *queue_take(struct queue *queue, int64_t deadline)
{
	const struct timespec until = { .tv_sec = deadline / SECOND, .tv_nsec = deadline % SECOND };

	pthread_mutex_lock(&queue->lock);
	while (!queue->first && !queue->woken && deadline &&
	       pthread_cond_clockwait(&queue->filled, &queue->lock, CLOCK_MONOTONIC, &until) == 0)
		continue;
	struct chunk *chunk = queue->first;

	queue->woken &= !deadline;
	if (chunk) {
		queue->first = chunk->next;
		chunk->urgent = queue->in_use >= PACKET_CHUNKS_MAX / 2;
		if (chunk->kind != CHUNK_COMMAND)
			queue->waiting[chunk->kind][chunk->index]--;
	}
	pthread_mutex_unlock(&queue->lock);
	return chunk;
}

void queue_give_back(struct queue *queue, struct chunk *chunk)
{
	size_t spares = 0;

	if (chunk->kind != CHUNK_COMMAND) {
		pthread_mutex_lock(&queue->lock);
		queue->in_use--;
		for (const struct chunk *spare = queue->spare; spare; spare = spare->next)
			spares++;
		if (spares < SPARE_CHUNKS_MAX) {
			chunk->next = queue->spare;
			queue->spare = chunk;
			chunk = NULL;
		}
		pthread_mutex_unlock(&queue->lock);
	}
	free(chunk);
}
