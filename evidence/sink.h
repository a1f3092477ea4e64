/* A file that is hashed as it grows, so that sealing need not read it again. */
#pragma once

#include "core/digest.h"

struct sink {
	int fd;
	EVP_MD_CTX *hash; /* NULL while closed */
	uint64_t size;    /* without the trailer */
	uint64_t hashed;  /* up to where */
	uint64_t started; /* up to where writeback has been started */
	bool dirty;
	bool hurried; /* from now on appends only write, and closing reads them back for the hash */
	bool allocated; /* the file is longer than its contents, until it is closed */
	/* Bytes that always end the file. Each append overwrites them and writes them again. */
	const uint8_t *trailer;
	size_t trailer_len;
};

/* Takes over fd and goes on after what the file holds. All of these return -1 with errno set. */
must_check int sink_open(struct sink *sink, int fd);

/* The same for a file of zeros, which it writes over. */
void sink_open_allocated(struct sink *sink, int fd);

/* Appends all of data, or leaves the file as it was. */
must_check int sink_append(struct sink *sink, const void *data, size_t len);

must_check int sink_sync(struct sink *sink);

/* Syncs and closes. The hash and size are given even if the sync fails. */
must_check int sink_close(struct sink *sink, struct digest *digest, uint64_t *size);

/* Closes without a sync. Does nothing to a closed sink. */
void sink_abandon(struct sink *sink);

static inline bool sink_is_open(const struct sink *sink)
{
	return sink->hash != NULL;
}
