#include "capture/recorder/inline_writer.h"

#include "core/amount.h"
#include "core/clock.h"

/* The program finishes a record within microseconds, unless the host's processor is taken away. */
#define UNFINISHED_RECORD_TIME (2 * SECOND)

static bool begin_spare(struct writer *w, uint32_t index)
{
	struct spare *spare = &w->spares[index];
	struct nic_counters *nic = &w->shared->nics[index];

	if (!spare->is_open)
		return false;
	if (!w->shared->limits.discards)
		inline_reader_limit(&w->rings[index], 0);
	writer_close_segment(w, index);
	const int fd = spare->fd;

	*spare = (struct spare){ 0 };
	nic->spare_in_use = true;
	if (segment_open_allocated(&w->segments[index], fd, nic, &w->shared->limits) == 0)
		return true;
	writer_close_segment(w, index);
	return false;
}

/* Returns how many of the chunk's bytes are dealt with. */
static size_t write_chunk(struct writer *w, const struct chunk *chunk)
{
	const bool may_discard = w->shared->limits.discards && !writer_fills_spare(w, chunk->index);
	const size_t done = may_discard ? writer_write_or_discard(w, chunk)
					: writer_write_admitted(w, chunk, 0);

	if (done == chunk->len || !begin_spare(w, chunk->index))
		return done;
	return writer_write_admitted(w, chunk, done);
}

enum progress {
	PROGRESS_EMPTY,
	PROGRESS_MORE,
	PROGRESS_STUCK,
};

static enum progress write_next(struct writer *w, uint32_t index)
{
	/* Only the writer thread comes here. */
	static uint8_t blocks[CHUNK_SIZE];
	struct inline_reader *ring = &w->rings[index];
	struct chunk chunk = { .kind = CHUNK_PACKETS, .index = index, .data = blocks };
	const bool more = inline_reader_read(ring, &chunk);
	const size_t done = chunk.len ? write_chunk(w, &chunk) : 0;

	inline_reader_release(ring, done);
	if (done < chunk.len)
		return PROGRESS_STUCK;
	/*
	 * Closing the spare gives up its space, so it waits for all that was let in before it was
	 * begun. Without a supervisor there would be no other file, so then it stays open to the
	 * end.
	 */
	const bool drained = w->shared->limits.discards ? !more : !inline_reader_pending(ring);

	if (writer_fills_spare(w, index) && drained && !writer_is_orphaned(w))
		writer_close_segment(w, index);
	return more && chunk.len ? PROGRESS_MORE : PROGRESS_EMPTY;
}

bool inline_writer_turn(struct writer *w)
{
	bool more = false;

	for (uint32_t i = 0; i < w->nic_count; i++) {
		if (w->rings[i].state)
			more |= write_next(w, i) == PROGRESS_MORE;
	}
	return more;
}

static void flush_ring(struct writer *w, uint32_t index)
{
	const struct inline_reader *ring = &w->rings[index];
	const uint64_t admitted = inline_reader_admitted(ring);
	int64_t deadline = NEVER;

	/* The count goes down again for a frame that the program turns away after all. */
	while (ring->released.bytes < amount_min(admitted, inline_reader_admitted(ring))) {
		const uint64_t before = ring->released.bytes;

		if (write_next(w, index) == PROGRESS_STUCK || clock_steady() > deadline)
			return;
		w->shared->writer_heartbeat = clock_steady();
		if (ring->released.bytes > before) {
			deadline = NEVER;
			continue;
		}
		deadline = clock_sooner(deadline, clock_steady() + UNFINISHED_RECORD_TIME);
		clock_sleep(MILLISECOND);
	}
}

void inline_writer_flush(struct writer *w)
{
	for (uint32_t i = 0; i < w->nic_count; i++) {
		if (w->rings[i].state)
			flush_ring(w, i);
	}
}
