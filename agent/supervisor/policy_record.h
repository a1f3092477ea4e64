/* What a bundle says of containment: the policies, their rules as text, and the counters. */
#pragma once

#include "agent/supervisor/containment.h"

/* Adds policy.conf and ruleset.nft, or policy.N.conf and ruleset.N.nft, and an entry for them. */
must_check int policy_record_add(struct containment *containment,
				 const struct loaded_policy *loaded, struct err *e);

/* Gives the last entry the present time, once the kernel has taken it. */
void policy_record_stamp(struct containment *containment);

/* Takes the last entry back, because the kernel refused it. */
void policy_record_withdraw(struct containment *containment, const struct err *why);

void policy_record_read_counters(struct containment *containment);

/* Reads the counters, and brings the open bundle's manifest up to date. */
void policy_record_describe(struct containment *containment);

/* Starts the record of a bundle that a rollover has just opened. */
void policy_record_roll(struct containment *containment);
