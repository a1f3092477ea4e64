/* The three listings of a bucket, page by page, in the order of the keys. */
#pragma once

#include "upload/s3/store.h"

enum listing_kind {
	LIST_OBJECTS,
	LIST_VERSIONS, /* of each key, newest first */
	LIST_UPLOADS,  /* multipart, unfinished */
};

struct listed {
	const char *key;  /* any bytes at all */
	const char *rest; /* after the prefix */
	const char *id;   /* of the version or the upload, or "" */
	uint64_t size;
	int64_t time; /* NEVER if the store gave none */
	bool is_delete_marker;
};

typedef int listing_visitor(void *context, const struct listed *entry, struct err *e);

/* A visitor that returns 1 ends the listing, which then returns 1. */
must_check int listing_each(struct store *store, enum listing_kind kind, const char *prefix,
			    listing_visitor *visit, void *context, struct err *e);

/* Lists versions where the store offers and allows that, and otherwise objects. */
must_check int listing_each_version(struct store *store, const char *prefix, listing_visitor *visit,
				    void *context, struct err *e);

/* Returns 1 if any key has the prefix, else 0, or -1. */
must_check int listing_has_any(struct store *store, const char *prefix, struct err *e);
