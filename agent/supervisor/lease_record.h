/* What a bundle says of the lease: an event for each change, and the cuts by cause. */
#pragma once

#include "agent/supervisor/lease.h"
#include "capture/host/inputs.h"

struct lease_record {
	struct lease lease; /* as it was after the last change on record */
	/* How often a live guest lost its network, in the open bundle. */
	uint64_t cuts[LEASE_CAUSES];
};

void lease_record_add(struct lease_record *record, const struct inputs *inputs,
		      const struct lease_change *change);

/* Puts network_open, closed_because, network_cuts and cut_causes into a manifest's policy. */
void lease_record_describe(const struct lease_record *record, json_t *policy);

/* Starts the counts of the next bundle. A cut that goes on is one of its cuts too. */
void lease_record_roll(struct lease_record *record);
