/* One run's tables in the kernel, from their installation on. */
#pragma once

#include "firewall/compile/compile.h"
#include "firewall/kernel/counters.h"

struct enforcer {
	int nft; /* owns the tables, where the kernel has owners */
	struct guest guest;
	bool owned; /* no other process can change or flush them while we live */
	bool installed;
	struct counters counters;
	struct names fixed_sets; /* that the rules in force look at */
	json_t *snapshot;        /* of what was installed */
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
 */
must_check int enforcer_install(struct enforcer *enforcer, const struct policy *policy,
				enforcer_check *check, void *context, struct err *e);

/* Changes the rules at one stroke, or not at all. Flows, counters and the lease carry over. */
must_check int enforcer_swap(struct enforcer *enforcer, const struct policy *policy, struct err *e);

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
