/*
 * A hold in the store: a marker object beside the bundle, which every host's cleanup respects,
 * and the legal hold on each object where the bucket has Object Lock.
 */
#pragma once

#include "upload/s3/store.h"

#define HOLD_MARKER_SUFFIX ".hold"

struct remote_hold {
	bool legal;      /* the store itself keeps the objects */
	size_t objects;  /* of the bundle and its export */
	bool finished;   /* one of them is a signed list */
	int64_t expires; /* when a bucket rule takes the first of them, or NEVER */
};

/*
 * Waits for the lock that orders this host's holds and deletions in the store, and that the two
 * functions below need. It is held until the result is closed.
 */
must_check int remote_hold_lock(const struct spool *spool, struct err *e);

/* Carries the local hold on a run to the store, and notes in the hold how far that got. */
must_check int remote_hold_place(const struct spool *spool, struct store *store,
				 const struct item *item, struct remote_hold *remote,
				 struct err *e);

/* Returns 1, or 0 if the store had no hold on it, or -1. */
must_check int remote_hold_release(struct store *store, const struct item *item, struct err *e);
