#include "capture/recorder/file_follower.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/io.h"

/* A write moves mtime just before the size; only a lasting difference means a rewrite. */
#define SETTLE_TIME (100 * MILLISECOND)

static size_t read_tail(const struct follower *follow, uint8_t *tail)
{
	const size_t wanted = follow->offset < FOLLOW_TAIL ? follow->offset : FOLLOW_TAIL;
	const ssize_t got = io_read_at(follow->fd, tail, wanted, follow->offset - wanted);

	return got < 0 ? 0 : (size_t)got;
}

void follower_start(struct follower *follow, int fd)
{
	const off_t offset = lseek(fd, 0, SEEK_CUR);
	struct stat st;

	*follow = (struct follower){ .fd = fd, .offset = offset < 0 ? 0 : (uint64_t)offset };
	follow->tail_len = read_tail(follow, follow->tail);
	if (follow->offset && fstat(fd, &st) == 0)
		follow->skipped_mtime = clock_of(st.st_mtim);
}

/* A guest that boots again can fill the emptied file with the very same bytes. */
static bool rewritten_alike(struct follower *follow)
{
	struct stat st;

	if (!follow->skipped_mtime || fstat(follow->fd, &st) < 0 ||
	    (uint64_t)st.st_size != follow->offset || clock_of(st.st_mtim) == follow->skipped_mtime)
		return false;
	if (!follow->touched_since)
		follow->touched_since = clock_steady();
	return clock_steady() - follow->touched_since >= SETTLE_TIME;
}

static void keep_tail(struct follower *follow, const uint8_t *data, size_t len)
{
	const size_t fresh = len < FOLLOW_TAIL ? len : FOLLOW_TAIL;
	const size_t old =
		follow->tail_len < FOLLOW_TAIL - fresh ? follow->tail_len : FOLLOW_TAIL - fresh;

	memmove(follow->tail, follow->tail + follow->tail_len - old, old);
	memcpy(follow->tail + old, data + len - fresh, fresh);
	follow->tail_len = old + fresh;
}

ssize_t follower_read(struct follower *follow, uint8_t *out, size_t size, bool *cut)
{
	uint8_t tail[FOLLOW_TAIL];
	const size_t tail_len = read_tail(follow, tail);

	const bool changed = tail_len != follow->tail_len || (follow->offset && !tail_len) ||
			     memcmp(tail, follow->tail, tail_len) != 0;

	if (changed || rewritten_alike(follow)) {
		/* Unchanged bytes may be another run's, only touched: kept, with a gap. */
		*cut = !follow->skipped_mtime || !changed;
		if (lseek(follow->fd, 0, SEEK_SET) < 0)
			return -1;
		*follow = (struct follower){ .fd = follow->fd };
	}
	const ssize_t got = read(follow->fd, out, size);

	if (got > 0) {
		keep_tail(follow, out, (size_t)got);
		follow->offset += (uint64_t)got;
		follow->skipped_mtime = 0;
	}
	return got;
}
