#include "evidence/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "core/io.h"
#include "core/mem.h"
#include "core/units.h"

/* Writeback is started this often, so that the final sync has little left to do. */
#define WRITEBACK_STEP (4 * MIB)
/* What lies further back leaves the page cache, so that a flood uses the same memory again. */
#define CACHED_MAX (8 * MIB)
#define READ_BACK_STEP ((size_t)256 * 1024)

int sink_open(struct sink *sink, int fd)
{
	*sink = (struct sink){ .fd = fd, .hash = digest_begin() };
	if (digest_add_file(sink->hash, fd, &sink->size) == 0) {
		sink->hashed = sink->size;
		return 0;
	}
	sink_abandon(sink);
	return -1;
}

void sink_open_allocated(struct sink *sink, int fd)
{
	*sink = (struct sink){ .fd = fd, .hash = digest_begin(), .allocated = true };
}

static size_t trailer_on_disk(const struct sink *sink)
{
	return sink->size ? sink->trailer_len : 0;
}

static int restore_end(const struct sink *sink)
{
	if (ftruncate(sink->fd, (off_t)(sink->size + trailer_on_disk(sink))) < 0)
		return -1;
	return io_write_at(sink->fd, sink->trailer, trailer_on_disk(sink), sink->size);
}

int sink_append(struct sink *sink, const void *data, size_t len)
{
	/* Writing on would give a file that someone has cut its size back, and hide the damage. */
	if (!sink->allocated &&
	    lseek(sink->fd, 0, SEEK_END) != (off_t)(sink->size + trailer_on_disk(sink))) {
		errno = EIO;
		return -1;
	}
	if (io_write_at(sink->fd, data, len, sink->size) < 0 ||
	    io_write_at(sink->fd, sink->trailer, sink->trailer_len, sink->size + len) < 0) {
		const int cause = errno;

		/* If this fails too, the seal finds that the size is off and records it. */
		if (restore_end(sink) == 0)
			errno = cause;
		return -1;
	}
	sink->size += len;
	sink->dirty = true;
	if (sink->hurried)
		return 0;
	digest_add(sink->hash, data, len);
	sink->hashed = sink->size;
	if (sink->size - sink->started >= WRITEBACK_STEP) {
		/* Only a hint; errors surface in the sync. */
		sync_file_range(sink->fd, (off_t)sink->started, 0, SYNC_FILE_RANGE_WRITE);
		sink->started = sink->size;
		if (sink->size > CACHED_MAX)
			posix_fadvise(sink->fd, 0, (off_t)(sink->size - CACHED_MAX),
				      POSIX_FADV_DONTNEED);
	}
	return 0;
}

int sink_sync(struct sink *sink)
{
	if (!sink->dirty)
		return 0;
	sink->dirty = false;
	return fdatasync(sink->fd);
}

static int hash_rest(struct sink *sink)
{
	if (sink->hashed == sink->size)
		return 0;
	scoped_free uint8_t *data = mem_resize(NULL, READ_BACK_STEP, 1);

	while (sink->hashed < sink->size) {
		const uint64_t left = sink->size - sink->hashed;
		const size_t len = left < READ_BACK_STEP ? (size_t)left : READ_BACK_STEP;

		errno = EIO;
		if (io_read_at(sink->fd, data, len, sink->hashed) != (ssize_t)len)
			return -1;
		digest_add(sink->hash, data, len);
		sink->hashed += len;
	}
	return 0;
}

int sink_close(struct sink *sink, struct digest *digest, uint64_t *size)
{
	sink->dirty |= sink->allocated;
	int result = sink->allocated
			     ? ftruncate(sink->fd, (off_t)(sink->size + trailer_on_disk(sink)))
			     : 0;

	/* The sync comes first: it takes no processor, and a flood may be over by its end. */
	if (sink_sync(sink) < 0)
		result = -1;
	const int cause = errno;

	if (hash_rest(sink) < 0)
		result = -1;
	else
		errno = cause;
	digest_add(sink->hash, sink->trailer, trailer_on_disk(sink));
	*digest = digest_end(sink->hash);
	*size = sink->size + trailer_on_disk(sink);
	sink->hash = NULL;
	io_close(&sink->fd);
	return result;
}

void sink_abandon(struct sink *sink)
{
	if (!sink_is_open(sink))
		return;
	digest_end(sink->hash);
	sink->hash = NULL;
	io_close(&sink->fd);
}
