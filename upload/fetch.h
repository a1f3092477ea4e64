/* Copying a bundle out of the store, which is not trusted. */
#pragma once

#include "upload/upload_context.h"

/* Returns 1 if it has made the folder, 0 if one that may do is there, or -1. */
must_check int fetch_make_output(const char *output, struct err *e);

/*
 * Downloads only what a list with a trusted signature names, and replaces no file. output must be
 * empty, or an earlier fetch of the same bundle. The caller then verifies it: a file that
 * the store lacks or has changed is left for that to find.
 */
must_check int fetch_bundle(const struct upload_context *context, const struct item *item,
			    const char *output, struct err *e);

/* Fills item for "NAME/RUN-ID" or "RUN-ID", or with the latest finished bundle for "NAME". */
must_check int fetch_find(struct store *store, enum area area, const char *run, struct item *item,
			  struct err *e);

/* Gives the number of a bundle's last addendum in the store, or 0. */
must_check int fetch_count_addenda(struct store *store, const struct item *bundle, uint32_t *count,
				   struct err *e);
