/*
 * No recorder, no network. A tap is open only while its index is in a set whose elements expire,
 * and the expiry is counted from the recorder's last sign of life, not from now. So whichever of
 * the two processes stops, the kernel closes the tap by itself within LEASE_MAX_MS.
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
