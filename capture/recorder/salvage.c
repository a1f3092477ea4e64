#include "capture/recorder/salvage.h"

#include <errno.h>
#include <seccomp.h>
#include <string.h>
#include <unistd.h>

#include "capture/pcapng.h"
#include "capture/recorder/segment.h"
#include "core/io.h"
#include "core/mem.h"
#include "core/process/child.h"
#include "core/process/message.h"

enum {
	FRAME_HEADER_SIZE = 6, /* magic, descriptor and window: all that a streamed frame has */
	BLOCK_HEADER_SIZE = SEGMENT_BLOCK_HEADER_SIZE,
	BLOCK_MAX = SEGMENT_BLOCK_MAX,
	BLOCK_LAST = 1,
	BLOCK_TYPE_RLE = 1,
	WINDOW_LOG_MAX = 23,
};

/* A flush is never larger, so more than this without a record boundary is damage. */
#define PENDING_MAX (SEGMENT_APPEND_MAX + (size_t)2 * BLOCK_MAX)

/*
 * The scan moves a cut along the file: the last place where both a zstd block and a pcapng record
 * end. What was decoded beyond the cut is pending, and its whole records are written again.
 */
struct scan {
	int fd;
	ZSTD_DCtx *zstd;
	uint64_t offset;
	uint64_t cut;
	uint64_t frames[DIRECTIONS]; /* before the cut */
	size_t pending_len;
	uint8_t pending[PENDING_MAX];
	uint8_t block[BLOCK_HEADER_SIZE + BLOCK_MAX];
};

static bool decode(struct scan *s, size_t len)
{
	ZSTD_inBuffer in = { s->block, len, 0 };
	ZSTD_outBuffer out = { s->pending, sizeof(s->pending), s->pending_len };

	if (ZSTD_isError(ZSTD_decompressStream(s->zstd, &out, &in)))
		return false;
	s->pending_len = out.pos;
	s->offset += len;
	return in.pos == len && out.pos < out.size;
}

static void move_cut(struct scan *s)
{
	uint64_t frames[DIRECTIONS] = { s->frames[FROM_GUEST], s->frames[TO_GUEST] };

	if (!s->pending_len ||
	    pcapng_whole_blocks(s->pending, s->pending_len, frames) != s->pending_len)
		return;
	memcpy(s->frames, frames, sizeof(frames));
	s->cut = s->offset;
	s->pending_len = 0;
}

/* Returns 1 to go on, 0 at the end of what can be read, or -1. */
static int scan_block(struct scan *s)
{
	ssize_t got = io_read_at(s->fd, s->block, BLOCK_HEADER_SIZE, s->offset);

	if (got < BLOCK_HEADER_SIZE)
		return got < 0 ? -1 : 0;
	const uint32_t header = (uint32_t)(s->block[0] | s->block[1] << 8 | s->block[2] << 16);
	const size_t body = (header >> 1 & 3) == BLOCK_TYPE_RLE ? 1 : header >> 3;

	/* Zeros are what a power cut leaves where data never arrived. */
	if (header == 0 || (header & BLOCK_LAST) || body > BLOCK_MAX)
		return 0;
	got = io_read_at(s->fd, s->block + BLOCK_HEADER_SIZE, body, s->offset + BLOCK_HEADER_SIZE);
	if (got < 0)
		return -1;
	if (!decode(s, BLOCK_HEADER_SIZE + (size_t)got) || (size_t)got < body)
		return 0;
	move_cut(s);
	return 1;
}

static int scan_file(struct scan *s)
{
	const ssize_t got = io_read_at(s->fd, s->block, FRAME_HEADER_SIZE, 0);
	int more = got < 0 ? -1 : got == FRAME_HEADER_SIZE && decode(s, FRAME_HEADER_SIZE);

	while (more > 0)
		more = scan_block(s);
	return more;
}

static int write_raw_blocks(int fd, const uint8_t *data, size_t len, uint64_t *end)
{
	for (size_t done = 0; done < len;) {
		const size_t size = len - done < BLOCK_MAX ? len - done : BLOCK_MAX;
		uint8_t header[BLOCK_HEADER_SIZE];

		segment_raw_header(header, size);

		if (io_write_at(fd, header, sizeof(header), *end) < 0 ||
		    io_write_at(fd, data + done, size, *end + sizeof(header)) < 0)
			return -1;
		*end += sizeof(header) + size;
		done += size;
	}
	return 0;
}

static int repair(struct scan *s)
{
	uint64_t end = s->cut;

	if (!s->cut)
		return ftruncate(s->fd, 0);
	const size_t whole = pcapng_whole_blocks(s->pending, s->pending_len, s->frames);

	/* Claim the space first: without it the torn tail stays as it is, for a later try. */
	if (io_write_at(s->fd, segment_end, sizeof(segment_end),
			s->cut + whole + (whole + BLOCK_MAX - 1) / BLOCK_MAX * BLOCK_HEADER_SIZE) <
		    0 ||
	    write_raw_blocks(s->fd, s->pending, whole, &end) < 0)
		return -1;
	return ftruncate(s->fd, (off_t)(end + sizeof(segment_end)));
}

int salvage_segment(int fd, struct file_summary *summary)
{
	scoped_free struct scan *s = mem_zeroed(1, sizeof(*s));

	s->fd = fd;
	s->zstd = mem_must(ZSTD_createDCtx());
	ZSTD_DCtx_setParameter(s->zstd, ZSTD_d_windowLogMax, WINDOW_LOG_MAX);
	const int scanned = scan_file(s);
	const int cause = errno;

	ZSTD_freeDCtx(s->zstd);
	errno = cause;
	if (scanned < 0 || repair(s) < 0 || fsync(fd) < 0)
		return -1;
	memcpy(summary->frames, s->frames, sizeof(summary->frames));
	return digest_of_file(fd, &summary->digest, &summary->bytes);
}

static int salvage(struct err *e)
{
	struct file_summary summary = { 0 };

	if (salvage_segment(CHILD_FIRST_FD, &summary) < 0 ||
	    message_send(CHILD_CHANNEL, &summary, sizeof(summary), -1) < 0)
		return err_set(e, errno, "cannot mend the segment");
	return 0;
}

static const int calls[] = { SCMP_SYS(pread64), SCMP_SYS(pwrite64), SCMP_SYS(ftruncate),
			     SCMP_SYS(fsync),   SCMP_SYS(sendmsg),  CONFINE_END };

const struct confined_program salvage_program = { SALVAGE_VERB, "tapwitness-mend", .calls = calls,
						  .run = salvage };
