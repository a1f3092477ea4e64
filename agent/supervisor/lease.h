/*
 * The lease: no recorder, no network.
 *
 * The first rule on a tap drops every frame unless the tap's index is in an nftables set, whose
 * elements expire. The supervisor keeps putting it back, with an expiry that is counted from the
 * older of the recorder's two heartbeats, not from now. So whichever process stops, the kernel
 * closes the tap by itself within LEASE_MAX_MS, and nobody has to be alive to do it. While evidence
 * is being discarded, or on a veto, the supervisor empties the set at once.
 */
#pragma once

#include "capture/host/inputs.h"
#include "firewall/kernel/enforcer.h"

struct lease {
	int links[SPEC_NICS_MAX];
	size_t count;
	int64_t expires;     /* steady */
	int64_t renewed;     /* wall */
	const char *refusal; /* why there is none, or NULL */
	uint64_t cuts;       /* how often a live guest lost its network, in the open bundle */
};

/*
 * Grants, renews or withdraws as the recorder's state demands. veto, if not NULL, is a reason
 * to withdraw in any case.
 */
must_check int lease_keep(struct lease *lease, const struct enforcer *enforcer,
			  const struct inputs *inputs, const char *veto, struct err *e);

#define LEASE_VETO_ENDING "run_ending"
