/* The bundles in the store, from its listing alone. Keys that are not ours are passed over. */
#pragma once

#include "upload/s3/store.h"

struct stored {
	struct item item;
	uint64_t files;
	uint64_t bytes;
	int64_t changed; /* when its last file came */
	bool finished;   /* the signed list is there */
	bool has_manifest;
	bool held;
	char oldest[256]; /* the file that came first, and so goes first */
};

typedef int catalog_visitor(void *context, const struct stored *stored, struct err *e);

/* By name and then by age, in constant memory. A bundle follows its addenda. name is NULL for every
 * guest. */
must_check int catalog_each(struct store *store, enum area area, const char *name,
			    catalog_visitor *visit, void *context, struct err *e);

/* Returns 1 if the store has any of the run's bundle or its export, else 0, or -1. */
must_check int catalog_has_run(struct store *store, const struct item *item, struct err *e);
