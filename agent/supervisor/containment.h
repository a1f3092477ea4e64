/* The supervisor's firewall duties: install the policy, keep it true, record it, and close up. */
#pragma once

#include "agent/host/rules_record.h"
#include "agent/supervisor/gateway_process.h"
#include "agent/supervisor/lease.h"

struct containment {
	const struct spec *spec; /* NULL for a run that only observes */
	const struct run_lock *lock;
	struct inputs *inputs;
	struct loaded_policy current;
	struct prefixes outside; /* the host's, if the taps are in another namespace */
	struct enforcer enforcer;
	struct lease lease;
	struct gateway_process gateway;
	json_t *history; /* of the policies in the open bundle */
	int host_events;
	int rule_events;
	struct watch host_watch;
	struct watch rules_watch;
	bool host_changed;
	bool outdated; /* the rules no longer fit the host or its links, and are to be swapped */
	bool removed;  /* someone else changed them, and they are to be installed again */
	unsigned int failures;
	int64_t retry_at;     /* steady */
	int64_t read_at;      /* steady */
	int64_t inspected_at; /* steady */
};

/* Reads the run's policy, if it has one. Touches nothing. Call it before entering a netns. */
must_check int containment_load(struct containment *containment, const struct spec *spec,
				struct err *e);

/* Checks the taps and starts the gateway. For a run that only observes, refuses closed taps. */
must_check int containment_prepare(struct containment *containment, const struct spool *spool,
				   const struct run_lock *lock, struct inputs *inputs,
				   struct err *e);

/* Once the gateway is not busy: installs the rules, with no lease yet, and reopens closed taps. */
must_check int containment_install(struct containment *containment, const struct spool *spool,
				   struct err *e);

/* Call on every turn of the loop. An error means that the guest cannot be contained any more. */
must_check int containment_advance(struct containment *containment, bool ending, struct err *e);

/* What no guest needs to wait for: reading the rules back, and sweeping. Call it once armed. */
void containment_settle(struct containment *containment);

/* Swaps in another policy, which it takes over. On error the old one stays in force. */
must_check int containment_reload(struct containment *containment, struct policy_source *source,
				  struct err *e);

/*
 * Takes the last counts, closes the taps that remain, and removes the run's tables. guest_gone
 * says that the run has watched its guest stay away for long enough.
 */
void containment_end(struct containment *containment, bool guest_gone);
void containment_close(struct containment *containment);
