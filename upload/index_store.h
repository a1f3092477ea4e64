/* This host's indexes on their way into the store, and the expiry of every host's there. */
#pragma once

#include "evidence/sweep.h"
#include "upload/upload_context.h"

/*
 * Sends those that the store has not confirmed, or with again all; with only, just that run's. One
 * index's trouble is logged. Returns the exit status, or -1 if the store is away or refuses.
 */
must_check int index_store_send(const struct upload_context *context, const struct item *only,
				bool again, struct err *e);

/* Decides whether the one under that key, which came at that time, is due. */
must_check int index_store_due(const struct sweep *sweep, struct store *store, const char *key,
			       const struct item *item, int64_t came, struct due *due,
			       struct err *e);
