/*
 * Keeping a guest contained: installing its policy, keeping the rules true, and closing up.
 *
 * Events only make the state worse. On each turn of the loop containment_advance repairs what the
 * state asks for, and then gives the lease's thread its terms:
 *
 *   the host's addresses may have changed  HOST_CHANGED  read them; replace the host's sets
 *   a tap has come or gone (old kernels)   OUTDATED      swap the rules; then CURRENT
 *   revoking flows failed                  HOST_CHANGED  give no lease, and try again
 *   reading or swapping failed             CUT_OFF       give no lease, and try both again
 *   someone else changed the rules         REMOVED       install them anew, or fail the run
 */
#pragma once

#include "agent/host/rules_record.h"
#include "agent/supervisor/gateway_process.h"
#include "agent/supervisor/learned_addresses.h"
#include "agent/supervisor/lease_thread.h"
#include "agent/supervisor/limiter_drops.h"
#include "agent/supervisor/policy_record.h"

enum containment_state {
	CONTAINMENT_NONE,   /* a zeroed struct: the run only observes */
	CONTAINMENT_LOADED, /* there is a policy, but no rules yet */
	CONTAINMENT_ENDED,
	/* The rules are ours to keep. Each state is worse than the one before. */
	CONTAINMENT_CURRENT,
	CONTAINMENT_HOST_CHANGED,
	CONTAINMENT_OUTDATED,
	CONTAINMENT_CUT_OFF,
	CONTAINMENT_REMOVED,
};

struct containment {
	enum containment_state state;
	const struct run_lock *lock;
	struct inputs *inputs;
	const struct child *recorder;
	struct loaded_policy current;
	struct prefixes outside; /* the host's, if the taps are in another namespace */
	struct enforcer enforcer;
	struct tap_handles handles;        /* borrowed from the two above */
	struct lease_thread *lease_thread; /* while the rules are ours to keep */
	struct lease_record lease;
	bool ending;
	int64_t deadline;     /* steady */
	bool flows_unrevoked; /* the rules in force may forbid some that the kernel still tracks */
	struct err revoke_failure;
	struct gateway_process gateway;
	struct learned_addresses addresses;
	struct limiter_drops limiter_drops;
	struct policy_record record;
	int host_events;
	int rule_events;
	struct watch host_watch;
	struct watch rules_watch;
	unsigned int failed_updates; /* in a row */
	int64_t update_at;           /* steady: no sooner, unless it is for a tap */
	int64_t inspected_at;        /* steady */
};

/* Reads the run's policy, if it has one. Touches nothing. Call it before entering a netns. */
must_check int containment_load(struct containment *containment, const struct spec *spec,
				struct err *e);

/* Checks the taps and starts the gateway. For a run that only observes, refuses closed taps. */
must_check int containment_prepare(struct containment *containment, const struct spool *spool,
				   const struct run_lock *lock, struct inputs *inputs,
				   const struct child *recorder, struct err *e);

/* Once the gateway is not busy: installs the rules, with no lease yet, and reopens closed taps. */
must_check int containment_install(struct containment *containment, const struct spool *spool,
				   struct err *e);

/*
 * Call on every turn of the loop. The guest loses its network with ending, or at the steady
 * deadline, which may be NEVER. An error means that it cannot be contained any more.
 */
must_check int containment_advance(struct containment *containment, bool ending, int64_t deadline,
				   struct err *e);

/* What no guest needs to wait for: reading the rules back, and sweeping. Call it once armed. */
void containment_settle(struct containment *containment);

/* Swaps in another policy, which it takes over. On error the old one stays in force. */
must_check int containment_reload(struct containment *containment, struct policy_source *source,
				  struct err *e);

/* Fails while the guest is cut off for flows that the policy in force forbids. */
must_check int containment_check_flows(const struct containment *containment, struct err *e);

/* Brings the open bundle's manifest up to date. */
void containment_describe(struct containment *containment);

/* A rollover has just opened the next bundle. */
void containment_roll(struct containment *containment, struct bundle *previous);

/*
 * Takes the last counts, closes the taps that remain, and removes the run's tables. guest_gone
 * says that the run has watched its guest stay away for long enough.
 */
void containment_end(struct containment *containment, bool guest_gone);
void containment_close(struct containment *containment);
