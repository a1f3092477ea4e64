#include "capture/recorder/inline_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "capture/pcapng.h"
#include "core/amount.h"
#include "core/clock.h"
#include "core/io.h"

/* What a spare covers at least, and of the disk's room at most. */
#define SPARE_MIN (DISK_ROOM_MIN / 2)
#define SPARE_PART 16
/* The program finishes a record within microseconds, unless the host's processor is taken away. */
#define UNFINISHED_RECORD_TIME (2 * SECOND)

/* With room for the header, the statistics, and zstd's framing of what does not shrink. */
static off_t file_size_for(uint64_t covered)
{
	return (off_t)(covered + covered / 128 + (uint64_t)2 * PCAPNG_META_MAX);
}

static bool is_writing_spare(const struct writer *w, uint32_t index)
{
	return sink_is_open(&w->segments[index].sink) && w->segments[index].sink.allocated;
}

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
	const bool may_discard = w->shared->limits.discards && !is_writing_spare(w, chunk->index);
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

	if (is_writing_spare(w, index) && drained && !writer_is_orphaned(w))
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

void inline_writer_open_spare(struct writer *w, uint32_t index)
{
	struct spare *spare = &w->spares[index];

	if (!w->rings[index].state)
		return;
	const int fd = writer_ask_for_file(w, FILE_SPARE, index);

	if (fd < 0) {
		writer_note_failure(w);
		return;
	}
	const off_t left_by_earlier = lseek(fd, 0, SEEK_END);

	*spare = (struct spare){ true, fd };
	for (uint64_t size = SPARE_MIN; file_size_for(size) <= left_by_earlier; size *= 2)
		spare->covers = size;
}

static bool has_spare(struct writer *w, uint32_t index)
{
	if (!w->spares[index].is_open && !is_writing_spare(w, index) &&
	    clock_steady() >= w->retry_at)
		inline_writer_open_spare(w, index);
	return w->spares[index].is_open;
}

/* A power of two, so that it seldom changes. The spares' own space counts as room. */
static uint64_t size_wanted(const struct writer *w, const struct disk_room *room)
{
	const struct limits *limits = &w->shared->limits;
	uint64_t free = amount_min(room->free, UINT64_MAX / 2);
	uint64_t size = SPARE_MIN;

	for (uint32_t i = 0; i < w->nic_count; i++)
		free += w->spares[i].covers;
	const uint64_t part = amount_minus(free, limits->disk.min_free) / SPARE_PART / w->nic_count;
	const uint64_t most =
		amount_min(amount_min(part, room->in_share / 2 / w->nic_count), limits->ring_size);

	while (2 * size <= most && size < writer_cap_of(w, limits->max_packets))
		size *= 2;
	return size;
}

/* Where a filesystem cannot allocate ahead, the look at its free space is all there is. */
static void grow_spare(struct writer *w, struct spare *spare, uint64_t size)
{
	for (; size > spare->covers && size >= SPARE_MIN; size /= 2) {
		if (fallocate(spare->fd, 0, 0, file_size_for(size)) == 0 || errno == EOPNOTSUPP) {
			spare->covers = size;
			return;
		}
		const int cause = errno;

		/* A call that fails keeps what it got, which may be all that was free. */
		if (ftruncate(spare->fd, spare->covers ? file_size_for(spare->covers) : 0) < 0)
			break;
		errno = cause;
	}
	if (!spare->covers)
		writer_note_failure(w);
}

static void fit_spare(struct writer *w, uint32_t index, uint64_t size)
{
	const struct inline_reader *ring = &w->rings[index];
	struct spare *spare = &w->spares[index];

	if (size != spare->tried && clock_steady() >= w->retry_at) {
		grow_spare(w, spare, size);
		spare->tried = spare->covers ? size : 0;
	}
	if (size >= spare->covers)
		return;
	if (!w->shared->limits.discards)
		inline_reader_limit(ring,
				    amount_min(ring->state->limit, ring->released.bytes + size));
	if (inline_reader_pending(ring) <= size && ftruncate(spare->fd, file_size_for(size)) == 0)
		spare->covers = size;
}

/* How many more bytes each ring may take, for the caps' and the disk's sake. */
static uint64_t room_for_each(struct writer *w, int fd, uint32_t nics)
{
	struct disk_room disk = writer_disk_room(w, fd);
	uint64_t pending = 0;

	for (uint32_t i = 0; i < nics; i++) {
		pending += inline_reader_pending(&w->rings[i]);
		/* The guest's use is counted without its spares, but must leave them their place.
		 */
		disk.in_share =
			amount_minus(disk.in_share, (uint64_t)file_size_for(w->spares[i].covers));
	}
	const uint64_t in_cap = amount_minus(writer_cap_of(w, w->shared->limits.max_packets),
					     w->shared->packet_bytes + pending) /
				nics;

	/* Once capped, smaller frames are refused too: the evidence ends at one clear point. */
	for (uint32_t i = 0; i < nics; i++)
		w->packets_capped |= inline_reader_refused(&w->rings[i], true) > in_cap;
	/* Going on takes more room than not stopping, so that the network does not flicker. */
	w->out_of_room = !writer_has_room(w, fd, (w->out_of_room ? 3 : 2) * SPARE_MIN * nics);
	if (w->packets_capped || w->out_of_room)
		return 0;
	return amount_min(in_cap, amount_minus(disk_room_left(&disk), pending) / nics);
}

void inline_writer_set_limits(struct writer *w)
{
	const uint32_t nics = w->nic_count;
	int fd = -1;

	if (!nics || !w->rings[0].state)
		return;
	for (uint32_t i = 0; i < nics; i++) {
		if (!has_spare(w, i))
			continue;
		fd = w->spares[i].fd;
		const struct disk_room room = writer_disk_room(w, fd);

		fit_spare(w, i, size_wanted(w, &room));
	}
	const bool discards = w->shared->limits.discards;
	const uint64_t room = discards || fd < 0 ? 0 : room_for_each(w, fd, nics);

	for (uint32_t i = 0; i < nics; i++) {
		const struct inline_reader *ring = &w->rings[i];
		const uint64_t limit = amount_min(ring->released.bytes + w->spares[i].covers,
						  inline_reader_admitted(ring) + room);

		/* Waking costs as much as a thousand small frames do, but must come in time. */
		inline_reader_wake_after(
			ring,
			amount_min(CHUNK_SIZE,
				   (w->spares[i].covers ? w->spares[i].covers : SPARE_MIN) / 8));
		if (discards)
			inline_reader_refused(ring, true);
		inline_reader_limit(ring, discards ? UINT64_MAX : limit);
	}
}
