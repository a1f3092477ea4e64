/*
 * A hold in the store: its markers, which every host's cleanup respects, and the legal hold on each
 * object where the bucket has Object Lock. The legal hold stays until the last holder has gone.
 *
 * Hosts share no lock. A holder writes its own marker before all else. A host that releases reads
 * the markers again after all else, and puts back what a new holder needs. So one of the two always
 * sees the other's work.
 */
#pragma once

#include "upload/hold_markers.h"

struct remote_hold {
	bool legal;      /* the store itself keeps the objects */
	size_t objects;  /* of the bundle, its addenda and its export */
	bool finished;   /* one of them is a signed list */
	int64_t expires; /* when a bucket rule takes the first of them, or NEVER */
};

/*
 * Waits for the lock that orders this host's holds and deletions in the store, and that the
 * functions below need. It is held until the result is closed.
 */
must_check int remote_hold_lock(const struct spool *spool, struct err *e);
#define REMOTE_HOLD_LOCK "holds.lock"

/* Carries the local hold on a run to the store, and notes how far that got. */
must_check int remote_hold_place(const struct spool *spool, struct store *store,
				 const struct item *item, struct remote_hold *remote,
				 struct err *e);

/* Gives a run that somebody holds its shared marker and its legal holds. */
must_check int remote_hold_protect(struct store *store, const struct item *item,
				   struct remote_hold *remote, struct err *e);

/* Has whatever holds other hosts have on the run cover an item that was just stored. Takes the
 * lock. */
must_check int remote_hold_extend(const struct spool *spool, struct store *store,
				  const struct item *item, struct err *e);

/*
 * Ends one holder's hold, or with a NULL holder everybody's, and fills left with the markers that
 * remain. Returns 1, or 0 if there was nothing to end, or -1.
 */
must_check int remote_hold_release(struct store *store, const struct item *item,
				   const struct holder *holder, struct hold_markers *left,
				   struct err *e);
