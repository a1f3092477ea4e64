/* Single objects. version may be NULL or "" for the current one. */
#pragma once

#include "upload/s3/store.h"

#define OBJECT_HASH_HEADER "x-amz-meta-sha256"

struct object {
	uint64_t size;
	char etag[128];
	struct digest claimed_hash; /* what its writer said, or "" */
	bool versioned;
	int64_t modified; /* NEVER if the store does not say */
	int64_t expires;  /* NEVER if the store names no date */
	char expiration[400];
	char lock_mode[16];
	int64_t locked_until; /* or 0 */
	bool legal_hold;
};

/* { setting: "" } and the version, as a request's query. setting may be NULL. */
json_t *object_query(const char *setting, const char *version);

void object_read_headers(const json_t *headers, struct object *object);

/* Returns 1, or 0 if there is none, or -1. */
must_check int object_head(struct store *store, const char *key, const char *version,
			   struct object *object, struct err *e);

/* Reads it into reply->text. */
must_check int object_read(struct store *store, const char *key, const char *version,
			   uint64_t limit, struct reply *reply, struct err *e);
must_check int object_download(struct store *store, const char *key, const char *version,
			       struct download *download, struct err *e);

/* Sends the request that makes a key appear, on condition that it does not exist yet. */
must_check int object_create(struct store *store, struct s3_request request, struct err *e);

/* PUT ?setting with XML, on an object or with a NULL key on the bucket. Takes over headers. */
must_check int object_configure(struct store *store, const char *key, const char *version,
				const char *setting, const char *xml, json_t *headers,
				struct err *e);

/* Reads it back, since a store may say yes and do nothing. That is an error with ENOTSUP. */
must_check int object_set_legal_hold(struct store *store, const char *key, const char *version,
				     bool on, struct err *e);

/* Returns 1 if that only hid it behind a delete marker, else 0, or -1. */
must_check int object_delete(struct store *store, const char *key, const char *version,
			     struct err *e);

must_check int object_abort_upload(struct store *store, const char *key, const char *upload,
				   struct err *e);
