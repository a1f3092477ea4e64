/* The bucket's own settings. Only the lifecycle verbs need the right to them. */
#pragma once

#include "upload/s3/store.h"

/* Returns 1 with the rules in reply, or 0 if it has none. Failing to look is STATUS_LATER. */
must_check int bucket_read_lifecycle(struct store *store, struct reply *reply, struct err *e);

/* Replaces every rule; xml is NULL for none. before is the reply that it was merged from. */
must_check int bucket_write_lifecycle(struct store *store, const char *xml,
				      const struct reply *before, struct err *e);

/* Returns 1 if it has versions or once had them, else 0, or -1. */
must_check int bucket_is_versioned(struct store *store, struct err *e);
