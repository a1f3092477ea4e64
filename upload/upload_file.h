/* One file on its way into the store: what transfer.c and multipart.c share. */
#pragma once

#include "evidence/progress.h"
#include "upload/s3/object.h"

struct upload_file {
	struct store *store;
	struct progress *progress;
	const char *file; /* in the bundle */
	const char *key;
	int fd; /* -1 if only the store has it */
	uint64_t size;
	const char *sha256;   /* as the bundle has it */
	int64_t retain_until; /* for Object Lock */
	json_t *metadata;     /* more headers, or NULL */
	const char *data;     /* or NULL. One from memory goes whole, and has no fd or progress */
};

/* The headers that describe the object, on PUT or when a multipart upload is created. */
json_t *upload_file_headers(const struct upload_file *object_file);

const char *upload_file_lock_mode(const struct upload_file *object_file);

/* A lock needs a date, in whole seconds and an hour ahead. "forever" is a hundred years. */
int64_t upload_file_lock_end(int64_t from, int64_t age);

/* Fails with STATUS_FINDING unless hash is the bundle's. */
must_check int upload_file_check(const struct upload_file *object_file, const struct digest *hash,
				 struct err *e);
