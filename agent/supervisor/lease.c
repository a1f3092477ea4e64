#include "agent/supervisor/lease.h"

#include <string.h>

#include "firewall/kernel/snapshot.h"

#define LEASE_TIME (LEASE_MAX_MS * MILLISECOND)
/* Each renewal restarts every other reader of the host's ruleset, so they are kept rare. */
#define RENEWAL_STEP (750 * MILLISECOND)
/* More than LEASE_INTERVAL, so that a silent recorder's lease is withdrawn before it lapses. */
#define SHORTEST_LEASE (200 * MILLISECOND)
/* The kernel counts from when it takes a renewal, so one that had to wait runs for too long. */
#define OVERRUN_MAX (100 * MILLISECOND)
#define WRITER_STALE SECOND

static uint32_t nics_of(const int *links)
{
	uint32_t nics = 0;

	for (uint32_t i = 0; i < SPEC_NICS_MAX; i++)
		nics |= (uint32_t)(links[i] != 0) << i;
	return nics;
}

bool lease_is_held(const struct lease *lease)
{
	return nics_of(lease->links) != 0;
}

/* The recorder can write any number there. */
static int64_t believed(int64_t heartbeat)
{
	return heartbeat < 0 ? 0 : clock_sooner(heartbeat, clock_steady());
}

static int64_t latest_expiry(const struct shared_counters *shared)
{
	return believed(shared->drain_heartbeat) + LEASE_TIME;
}

/* Against the other heartbeat, and not the clock: a frozen recorder is not the disk's fault. */
static bool is_writer_stalled(const struct shared_counters *shared)
{
	const int64_t drained = believed(shared->drain_heartbeat);

	return shared->ring_full && drained - believed(shared->writer_heartbeat) >= WRITER_STALE;
}

enum lease_cause lease_refusal(const struct lease_terms *terms,
			       const struct shared_counters *shared)
{
	const enum discard refusing =
		terms->on_full == ON_FULL_CONTINUE ? DISCARD_NONE : shared->refusing;

	if (clock_steady() >= terms->deadline)
		return CAUSE_RUN_ENDING;
	if (terms->veto)
		return terms->veto;
	if (latest_expiry(shared) - clock_steady() < SHORTEST_LEASE)
		return CAUSE_RECORDER_SILENT;
	if (refusing == DISCARD_CAP)
		return CAUSE_CAP_REACHED;
	if (refusing == DISCARD_DISK_SHARE)
		return CAUSE_DISK_SHARE;
	if (refusing != DISCARD_NONE)
		return CAUSE_DISK;
	if (!is_writer_stalled(shared))
		return CAUSE_NONE;
	return shared->writer_asks ? CAUSE_SUPERVISOR_STALLED : CAUSE_DISK_STALLED;
}

/*
 * A lease about to run out gets whatever is left to give. Otherwise it would lapse and then be
 * granted again, on the last sign of life of a recorder that has stopped.
 */
static bool is_due(const struct lease *lease, int64_t expiry, int64_t now)
{
	return expiry - lease->expires >= RENEWAL_STEP || lease->expires - expiry > OVERRUN_MAX ||
	       (expiry > lease->expires && lease->expires - now < RENEWAL_STEP);
}

/* Notes a lease that has run out. delay is who is to blame, if there was more to give. */
static void notice_lapse(struct lease *lease, const struct shared_counters *shared,
			 enum lease_cause delay, struct lease_changes *changes)
{
	const int64_t ago = clock_steady() - lease->expires;

	if (!lease_is_held(lease) || ago <= 0)
		return;
	const bool silent = latest_expiry(shared) - lease->expires < OVERRUN_MAX;

	lease->refusal = silent ? CAUSE_RECORDER_SILENT : delay;
	memset(lease->links, 0, sizeof(lease->links));
	APPEND(changes->items, changes->count,
	       (struct lease_change){ LEASE_LAPSED, lease->refusal, 0, clock_wall() - ago });
}

static int commit(const struct enforcer *enforcer, const struct lease *next, int64_t duration,
		  struct err *e)
{
	int links[SPEC_NICS_MAX];
	size_t count = 0;

	for (size_t i = 0; i < SPEC_NICS_MAX; i++) {
		if (next->links[i])
			links[count++] = next->links[i];
	}
	return enforcer_lease(enforcer, links, count,
			      count && duration > 0 ? (uint64_t)(duration / MILLISECOND) : 0, e);
}

static bool opens_the_same(const struct lease *a, const struct lease *b)
{
	return memcmp(a->links, b->links, sizeof(a->links)) == 0;
}

int lease_keep(struct lease *lease, const struct enforcer *enforcer,
	       const struct lease_terms *terms, const struct shared_counters *shared,
	       struct lease_changes *changes, struct err *e)
{
	notice_lapse(lease, shared, CAUSE_SUPERVISOR_STALLED, changes);
	struct lease next = { .refusal = lease_refusal(terms, shared) };
	const int64_t expiry = latest_expiry(shared);
	const int64_t asked = clock_steady();
	const int64_t slept = asked - lease->kept_at;

	lease->kept_at = asked;
	if (!next.refusal)
		memcpy(next.links, terms->links, sizeof(next.links));
	if (opens_the_same(lease, &next) &&
	    (!lease_is_held(lease) || !is_due(lease, expiry, asked))) {
		lease->refusal = next.refusal;
		return 0;
	}
	if (commit(enforcer, &next, expiry - asked, e) < 0)
		return -1;
	next.kept_at = clock_steady();
	next.renewed = clock_wall();
	const int64_t waited = next.kept_at - asked;

	next.expires = expiry + waited;
	notice_lapse(lease, shared, waited > slept ? CAUSE_NFTABLES_BUSY : CAUSE_SUPERVISOR_STALLED,
		     changes);
	if (!opens_the_same(lease, &next))
		APPEND(changes->items, changes->count,
		       (struct lease_change){ lease_is_held(&next) ? LEASE_GRANTED
								   : LEASE_WITHDRAWN,
					      next.refusal, nics_of(next.links), next.renewed });
	*lease = next;
	return 0;
}
