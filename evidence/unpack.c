#include "evidence/unpack.h"

#include <errno.h>
#include <stdio_ext.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#include "core/mem.h"

#define BLOCK ((size_t)128 * 1024)
#define ZSTD_WINDOW_LOG_MAX 25

struct unpack {
	int fd;
	enum unpacking how;
	FILE *stream;
	ZSTD_DCtx *zstd;
	z_stream gzip;
	bool is_gzip;
	bool at_boundary; /* the packed data could end here */
	bool ended;
	uint64_t allowance;
	const char *trouble;
	ZSTD_inBuffer in;
	uint8_t packed[BLOCK];
	char buffered[BLOCK];
};

static bool read_more(struct unpack *u)
{
	const ssize_t len =
		TEMP_FAILURE_RETRY(read(u->fd, u->packed + u->in.size, BLOCK - u->in.size));

	if (len < 0)
		u->trouble = strerrordesc_np(errno);
	if (len <= 0)
		return false;
	u->in.size += (size_t)len;
	u->allowance += (uint64_t)len * UNPACK_RATIO;
	return true;
}

static size_t step_zstd(struct unpack *u, char *data, size_t room)
{
	ZSTD_outBuffer out = { data, room, 0 };
	const size_t before = u->in.pos;
	const size_t hint = ZSTD_decompressStream(u->zstd, &out, &u->in);

	if (ZSTD_isError(hint))
		u->trouble = ZSTD_getErrorName(hint);
	if (out.pos || u->in.pos != before)
		u->at_boundary = hint == 0;
	u->ended = u->at_boundary && u->how == UNPACK_SEGMENT;
	return out.pos;
}

static size_t step_gzip(struct unpack *u, char *data, size_t room)
{
	u->gzip.next_in = u->packed + u->in.pos;
	u->gzip.avail_in = (uInt)(u->in.size - u->in.pos);
	u->gzip.next_out = (Bytef *)data;
	u->gzip.avail_out = (uInt)room;

	const int result = inflate(&u->gzip, Z_NO_FLUSH);

	u->in.pos = u->in.size - u->gzip.avail_in;
	if (result != Z_BUF_ERROR)
		u->at_boundary = result == Z_STREAM_END;
	if (result == Z_STREAM_END ? inflateReset(&u->gzip) != Z_OK
				   : result != Z_OK && result != Z_BUF_ERROR)
		u->trouble = "its gzip data is damaged";
	return room - u->gzip.avail_out;
}

static size_t step_plain(struct unpack *u, char *data, size_t room)
{
	const size_t len = u->in.size - u->in.pos < room ? u->in.size - u->in.pos : room;

	memcpy(data, u->packed + u->in.pos, len);
	u->in.pos += len;
	u->at_boundary = true;
	return len;
}

static size_t step(struct unpack *u, char *data, size_t room)
{
	if (u->zstd)
		return step_zstd(u, data, room);
	return u->is_gzip ? step_gzip(u, data, room) : step_plain(u, data, room);
}

/* Once the bytes that told its kind are used up, a plain file needs no copy in between. */
static ssize_t read_plain(struct unpack *u, char *data, size_t room)
{
	const ssize_t len = TEMP_FAILURE_RETRY(read(u->fd, data, room));

	if (len < 0)
		u->trouble = strerrordesc_np(errno);
	u->ended = len <= 0;
	return len < 0 ? 0 : len;
}

static ssize_t on_read(void *context, char *data, size_t room)
{
	struct unpack *u = context;

	while (!u->trouble && !u->ended) {
		if (!u->zstd && !u->is_gzip && u->in.pos == u->in.size)
			return read_plain(u, data, room);

		const size_t len = step(u, data, room < BLOCK ? room : BLOCK);

		if (len > u->allowance) {
			u->trouble =
				"it unpacks to more than the limit; raise that with --max-unpacked";
			break;
		}
		u->allowance -= len;
		if (len)
			return (ssize_t)len;
		if (u->in.pos < u->in.size)
			continue;
		u->in.pos = u->in.size = 0;
		u->ended |= !read_more(u);
		if (u->ended && !u->at_boundary && !u->trouble)
			u->trouble = "its packed data is cut short";
	}
	return 0;
}

static void detect(struct unpack *u)
{
	while (u->in.size < 4 && read_more(u))
		;
	/* pzstd starts with a frame that is to be skipped. */
	if (memcmp(u->packed, "\x28\xb5\x2f\xfd", 4) == 0 ||
	    memcmp(u->packed, "\x50\x2a\x4d\x18", 4) == 0) {
		u->zstd = mem_must(ZSTD_createDCtx());
		ZSTD_DCtx_setParameter(u->zstd, ZSTD_d_windowLogMax, ZSTD_WINDOW_LOG_MAX);
	} else if (memcmp(u->packed, "\x1f\x8b", 2) == 0) {
		u->is_gzip = inflateInit2(&u->gzip, MAX_WBITS + 16) == Z_OK;
	}
}

struct unpack *unpack_open(const struct input_reader *input, const char *file, enum unpacking how,
			   struct err *e)
{
	const int fd = input->open(input, file);

	if (fd < 0) {
		err_set(e, errno, "cannot read %s", file);
		return NULL;
	}

	struct unpack *u = mem_zeroed(1, sizeof(*u));

	u->fd = fd;
	u->how = how;
	u->in.src = u->packed;
	u->allowance =
		UNPACK_FREE + (input->unpack_limit < INT64_MAX ? input->unpack_limit : INT64_MAX);
	if (how != UNPACK_NEVER)
		detect(u);
	u->stream = mem_must(fopencookie(u, "r", (cookie_io_functions_t){ .read = on_read }));
	(void)setvbuf(u->stream, u->buffered, _IOFBF, sizeof(u->buffered));
	__fsetlocking(u->stream, FSETLOCKING_BYCALLER);
	return u;
}

FILE *unpack_stream(const struct unpack *unpack)
{
	return unpack->stream;
}

const char *unpack_trouble(const struct unpack *unpack)
{
	return unpack->trouble;
}

void unpack_disown_stream(struct unpack *unpack)
{
	unpack->stream = NULL;
}

void unpack_close(struct unpack **unpack)
{
	struct unpack *u = *unpack;

	if (!u)
		return;
	if (u->stream)
		(void)fclose(u->stream);
	if (u->is_gzip)
		inflateEnd(&u->gzip);
	ZSTD_freeDCtx(u->zstd);
	io_close(&u->fd);
	free(u);
	*unpack = NULL;
}
