/*
 * One run's tables in the kernel, from their installation on.
 *
 * Only the socket that owns the tables may change them, and the lease is renewed by a thread of its
 * own. So commits take turns on that socket, and all reading goes through a second one. That thread
 * may call enforcer_lease; every other function is for the main thread.
 */
#pragma once

#include <pthread.h>

#include "firewall/compile/compile.h"
#include "firewall/kernel/batch.h"
#include "firewall/kernel/counters.h"

struct enforcer {
	int nft;                      /* owns the tables, where the kernel has owners */
	pthread_mutex_t *commit_lock; /* of nft */
	int reader;                   /* for dumps, and for tables that have no owner */
	struct guest guest;
	bool owned; /* no other process can change or flush them while we live */
	bool installed;
	struct counters counters;
	struct names fixed_sets; /* that the rules in force look at */
	/* The host's sets: those in force, and those that the last change left to packets in
	 * flight. */
	struct names host_sets[FAMILIES];
	struct names former_host_sets[FAMILIES];
	json_t *snapshot;    /* of what was installed */
	bool sets_on_record; /* every set that the snapshot names is still as it says */
};

/* The caller then fills in the guest's table and NICs. */
must_check int enforcer_open(struct enforcer *enforcer, struct err *e);

/* Leaves the tables as they are. */
void enforcer_close(struct enforcer *enforcer);

/* Decides whether a way of enforcing will do for the guest. */
typedef int enforcer_check(const struct guest *guest, void *context, struct err *e);

/*
 * Installs the policy with no lease, in place of any tables of the same name. The first call finds
 * out what the kernel can do, and asks check before it settles for hooks that need their link.
 * check may be NULL.
 */
must_check int enforcer_install(struct enforcer *enforcer, const struct policy *policy,
				enforcer_check *check, void *context, struct err *e);

/* Changes the rules at one stroke, or not at all. Flows, counters and the lease carry over. */
must_check int enforcer_swap(struct enforcer *enforcer, const struct policy *policy, struct err *e);

/*
 * The same for the policy in force after builtin_follow_host: replaces only the host's sets and the
 * chains of lookups. After an error it takes a swap to catch up.
 */
must_check int enforcer_follow_host(struct enforcer *enforcer, const struct policy *policy,
				    struct err *e);

/* batch_commit, for changes to the run's tables. */
must_check int enforcer_commit(const struct enforcer *enforcer, struct batch *batch, struct err *e);

/* Reads back what is installed, as the snapshot to compare with. */
must_check int enforcer_take_snapshot(struct enforcer *enforcer, struct err *e);

/* Opens just these links, for so many milliseconds. */
must_check int enforcer_lease(const struct enforcer *enforcer, const int *links, size_t count,
			      uint64_t milliseconds, struct err *e);

/* A socket that hears of every change to nftables, or -1. */
must_check int enforcer_watch(struct err *e);

enum rule_change {
	RULES_UNTOUCHED,
	RULES_UNKNOWN, /* events were lost */
	RULES_CHANGED, /* another process changed our tables */
};

enum rule_change enforcer_read_watch(const struct enforcer *enforcer, int watch);
