/* One file on its way into the store: what transfer.c and multipart.c share. */
#pragma once

#include "evidence/progress.h"
#include "upload/s3/object.h"

struct parcel {
	struct store *store;
	struct progress *progress;
	const char *file; /* in the bundle */
	const char *key;
	int fd; /* -1 if only the store has it */
	uint64_t size;
	const char *sha256;   /* as the bundle has it */
	int64_t retain_until; /* for Object Lock */
};

/* The headers that describe the object, on PUT or when a multipart upload is created. */
json_t *parcel_headers(const struct parcel *parcel);

const char *parcel_lock_mode(const struct parcel *parcel);

/* A lock needs a date, in whole seconds and an hour ahead. "forever" is a hundred years. */
int64_t parcel_lock_end(int64_t from, int64_t age);

/* Sends the request that makes the key appear, on condition that it does not exist yet. */
must_check int parcel_create(const struct parcel *parcel, struct request request,
			     struct reply *reply, struct err *e);

/* Fails with STATUS_FINDING unless hash is the bundle's. */
must_check int parcel_check(const struct parcel *parcel, const struct digest *hash, struct err *e);
