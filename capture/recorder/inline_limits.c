#include "capture/recorder/inline_limits.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "capture/pcapng.h"
#include "core/amount.h"
#include "core/clock.h"

/* What a spare covers at least, and of the disk's room at most. */
#define SPARE_MIN (DISK_ROOM_MIN / 2)
#define SPARE_PART 16

/* With room for the header, the statistics, and zstd's framing of what does not shrink. */
static off_t file_size_for(uint64_t covered)
{
	return (off_t)(covered + covered / 128 + (uint64_t)2 * PCAPNG_META_MAX);
}

void inline_limits_open_spare(struct writer *w, uint32_t index)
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
	if (!w->spares[index].is_open && !writer_fills_spare(w, index) &&
	    clock_steady() >= w->retry_at)
		inline_limits_open_spare(w, index);
	return w->spares[index].is_open;
}

/* A power of two, so that it seldom changes. The spares' own space counts as room. */
static uint64_t size_wanted(const struct writer *w, const struct disk_room *room, uint32_t nics)
{
	const struct limits *limits = &w->shared->limits;
	uint64_t free = amount_min(room->free, UINT64_MAX / 2);
	uint64_t size = SPARE_MIN;

	for (uint32_t i = 0; i < nics; i++)
		free += w->spares[i].covers;
	const uint64_t part = amount_minus(free, limits->disk.min_free) / SPARE_PART / nics;
	const uint64_t most =
		amount_min(amount_min(part, room->in_share / 2 / nics), limits->ring_size);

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
static uint64_t room_for_each(struct writer *w, int fd, const uint64_t *admitted, uint32_t nics)
{
	struct disk_room disk = writer_disk_room(w, fd);
	uint64_t pending = 0;

	for (uint32_t i = 0; i < nics; i++) {
		const uint64_t spare = (uint64_t)file_size_for(w->spares[i].covers);

		pending += admitted[i] - w->rings[i].released.bytes;
		/* The guest's use is counted without its spares, but must leave them room. */
		disk.in_share = amount_minus(disk.in_share, spare);
	}
	const uint64_t cap = writer_cap_of(w, w->shared->limits.max_packets);
	const uint64_t in_cap = amount_minus(cap, w->shared->packet_bytes + pending) / nics;

	/* Once capped, smaller frames are refused too: the evidence ends at one clear point. */
	for (uint32_t i = 0; i < nics; i++)
		w->packets_capped |= inline_reader_refused(&w->rings[i], true) > in_cap;
	/* Going on takes more room than not stopping, so that the network does not flicker. */
	w->out_of_room = !writer_has_room(w, fd, (w->out_of_room ? 3 : 2) * SPARE_MIN * nics);
	if (w->packets_capped || w->out_of_room)
		return 0;
	return amount_min(in_cap, amount_minus(disk_room_left(&disk), pending) / nics);
}

/*
 * Until a limit is lowered, its ring can still fill up to the old one. So those come first, and
 * what they have let in meanwhile is taken off the limits that rise.
 */
static void apply_limits(const struct writer *w, const uint64_t *limits, uint32_t nics)
{
	uint64_t overrun = 0;

	for (uint32_t i = 0; i < nics; i++) {
		if (limits[i] >= w->rings[i].state->limit)
			continue;
		inline_reader_limit(&w->rings[i], limits[i]);
		overrun += amount_minus(inline_reader_admitted(&w->rings[i]), limits[i]);
	}
	for (uint32_t i = 0; i < nics; i++) {
		const uint64_t limit = amount_minus(limits[i], overrun);

		if (limit > w->rings[i].state->limit)
			inline_reader_limit(&w->rings[i], limit);
	}
}

/* The rings go on filling, so the room and the limits must come from the same reading. */
static void share_room(struct writer *w, int fd, uint32_t nics)
{
	uint64_t admitted[SPEC_NICS_MAX];
	uint64_t limits[SPEC_NICS_MAX] = { 0 };

	for (uint32_t i = 0; i < nics; i++)
		admitted[i] = inline_reader_admitted(&w->rings[i]);
	const uint64_t room = fd < 0 ? 0 : room_for_each(w, fd, admitted, nics);

	/* A reading may include a frame that is then turned away, so no room is a limit of 0. */
	for (uint32_t i = 0; i < nics && room; i++)
		limits[i] = amount_min(w->rings[i].released.bytes + w->spares[i].covers,
				       admitted[i] + room);
	apply_limits(w, limits, nics);
}

/* Waking costs as much as a thousand small frames do, but must come in time. */
static void set_wake_size(const struct writer *w, uint32_t index)
{
	const uint64_t covers = w->spares[index].covers ? w->spares[index].covers : SPARE_MIN;

	inline_reader_wake_after(&w->rings[index], amount_min(CHUNK_SIZE, covers / 8));
}

void inline_limits_set(struct writer *w)
{
	const uint32_t nics = w->nic_count;
	int fd = -1;

	if (!nics || !w->rings[0].state)
		return;
	for (uint32_t i = 0; i < nics; i++) {
		if (has_spare(w, i)) {
			fd = w->spares[i].fd;
			const struct disk_room room = writer_disk_room(w, fd);

			fit_spare(w, i, size_wanted(w, &room, nics));
		}
		set_wake_size(w, i);
	}
	if (!w->shared->limits.discards) {
		share_room(w, fd, nics);
		return;
	}
	for (uint32_t i = 0; i < nics; i++) {
		inline_reader_refused(&w->rings[i], true);
		inline_reader_limit(&w->rings[i], UINT64_MAX);
	}
}
