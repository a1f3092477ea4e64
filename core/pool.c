#include "core/pool.h"

#include <pthread.h>
#include <sys/queue.h>

#include "core/mem.h"

struct batch {
	TAILQ_ENTRY(batch) link;
	pool_step *step;
	void *context;
	size_t count;
	size_t next;
	size_t running;
	bool failed;
	struct err *e;
};

struct pool {
	pthread_mutex_t lock;
	pthread_cond_t work;
	pthread_cond_t done;
	TAILQ_HEAD(, batch) batches; /* those with steps left to begin */
	bool closing;
	pthread_t *threads;
	size_t thread_count;
};

/* Called and left with the lock held. */
static void run_step(struct pool *pool, struct batch *batch)
{
	const size_t index = batch->next++;
	struct err e;

	if (batch->next == batch->count)
		TAILQ_REMOVE(&pool->batches, batch, link);
	batch->running++;
	pthread_mutex_unlock(&pool->lock);
	const int result = batch->step(batch->context, index, &e);

	pthread_mutex_lock(&pool->lock);
	if (result < 0 && !batch->failed) {
		batch->failed = true;
		*batch->e = e;
		if (batch->next < batch->count)
			TAILQ_REMOVE(&pool->batches, batch, link);
		batch->next = batch->count;
	}
	if (--batch->running == 0)
		pthread_cond_broadcast(&pool->done);
}

static void *serve(void *context)
{
	struct pool *pool = context;

	pthread_mutex_lock(&pool->lock);
	while (!pool->closing) {
		if (TAILQ_EMPTY(&pool->batches))
			pthread_cond_wait(&pool->work, &pool->lock);
		else
			run_step(pool, TAILQ_FIRST(&pool->batches));
	}
	pthread_mutex_unlock(&pool->lock);
	return NULL;
}

struct pool *pool_open(size_t threads)
{
	struct pool *pool = mem_zeroed(1, sizeof(*pool));

	*pool = (struct pool){ .lock = PTHREAD_MUTEX_INITIALIZER,
			       .work = PTHREAD_COND_INITIALIZER,
			       .done = PTHREAD_COND_INITIALIZER,
			       .threads = mem_zeroed(threads, sizeof(pthread_t)) };
	TAILQ_INIT(&pool->batches);
	while (pool->thread_count + 1 < threads &&
	       pthread_create(&pool->threads[pool->thread_count], NULL, serve, pool) == 0)
		pool->thread_count++;
	return pool;
}

void pool_close(struct pool *pool)
{
	if (!pool)
		return;
	pthread_mutex_lock(&pool->lock);
	pool->closing = true;
	pthread_cond_broadcast(&pool->work);
	pthread_mutex_unlock(&pool->lock);
	for (size_t i = 0; i < pool->thread_count; i++)
		pthread_join(pool->threads[i], NULL);
	free(pool->threads);
	free(pool);
}

int pool_for(struct pool *pool, size_t count, pool_step *step, void *context, struct err *e)
{
	struct batch batch = { .step = step, .context = context, .count = count, .e = e };

	if (!count)
		return 0;
	pthread_mutex_lock(&pool->lock);
	TAILQ_INSERT_TAIL(&pool->batches, &batch, link);
	pthread_cond_broadcast(&pool->work);
	while (batch.next < batch.count)
		run_step(pool, &batch);
	while (batch.running)
		pthread_cond_wait(&pool->done, &pool->lock);
	pthread_mutex_unlock(&pool->lock);
	return batch.failed ? -1 : 0;
}
