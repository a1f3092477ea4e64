/* Turning what the recorder counts in shared memory into a bundle's gaps. */
#pragma once

#include "capture/protocol.h"
#include "evidence/bundle.h"

/* The losses of one NIC or console, over the whole run. */
struct losses {
	struct bundle *bundle;
	char source[INTERFACE_NAME_SIZE];
	enum gap_unit unit;
	int64_t polled; /* wall time */
	uint64_t discarded[DISCARDS];
	uint64_t in_recorder; /* taken by a recorder, and never written */
	uint64_t total;
	uint64_t since_mark[GAP_CAUSES];
};

/* Notes a gap between the last poll and now. A count of 0 is a gap only as an estimate. */
void losses_add(struct losses *losses, enum gap_cause cause, uint64_t count, bool estimate);

/*
 * What is lost before the recorder's queue, while a cut is under way, may be missing from either
 * side of the cut. So what came after losses_mark is noted again, in the next bundle, by
 * losses_carry.
 */
void losses_mark(struct losses *losses);
void losses_carry(const struct losses *losses);

/* Notes what has been discarded since the last poll. */
void losses_poll(struct losses *losses, const _Atomic uint64_t discarded[DISCARDS]);

/* After a crash: whatever was taken and is neither written nor counted as lost is lost now. */
void losses_crash(struct losses *losses, uint64_t taken, uint64_t written, bool estimate);
