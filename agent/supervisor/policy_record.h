/* What a bundle says of containment: the policies, their rules as text, and the counters. */
#pragma once

#include "agent/supervisor/lease_record.h"

struct policy_record {
	const struct inputs *inputs;
	struct enforcer *enforcer;
	json_t *history; /* of the policies in the open bundle */
	int64_t read_at; /* steady: when the counters were */
};

/*
 * Adds policy.conf and ruleset.nft, lists.json and expected.json where the policy has such entries,
 * and an entry for them. After a reload they are policy.N.conf and so on.
 */
must_check int policy_record_add(struct policy_record *record, const struct loaded_policy *loaded,
				 struct err *e);

/* Gives the last entry the present time, once the kernel has taken it. */
void policy_record_stamp(struct policy_record *record);

/* Takes the last entry back, because the kernel refused it. */
void policy_record_withdraw(struct policy_record *record, const struct err *why);

void policy_record_read_counters(struct policy_record *record);

/* Brings the open bundle's manifest up to date. */
void policy_record_describe(const struct policy_record *record, const struct loaded_policy *loaded,
			    const struct lease_record *lease);

/* Logs what a manifest, or a run's status, warns of in the policy in force. */
void policy_record_log_warnings(const json_t *manifest);

/* Starts the record of a bundle that a rollover has just opened. */
void policy_record_roll(struct policy_record *record, const struct loaded_policy *loaded);
