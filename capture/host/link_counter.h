/*
 * Reconciling one direction of a NIC with the counters of the links that carried it.
 *
 * A counter cannot be read at the very instant that a ring is bound or cut, so this keeps
 * the least and the most that may have crossed. Frames that are missing from the least were
 * certainly lost. On a busy link the margin between the two could hide a loss, but the only loss
 * that the ring does not count itself comes before the bind, and that has a bound of its own.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct link_counter {
	uint64_t value; /* the current link's, as last read */
	uint64_t least;
	uint64_t most;
	uint64_t early;    /* may have crossed before the bind, and is not settled yet */
	uint64_t marked;   /* least, when the current cut began */
	uint64_t reported; /* missing frames that are in a gap already */
	uint64_t surplus;  /* credit from earlier bundles that this direction did not need */
	bool usable;       /* the current link's counter counts just what the ring should get */
	bool unbounded;    /* most is not known */
	bool unsure;       /* early is not known */
};

struct shortfall {
	uint64_t count;
	bool estimate; /* with a count of 0: frames may be missing, and nothing says how many */
};

/* A link that appeared during the run: all that it counts after first is the run's. */
void link_counter_begin(struct link_counter *counter, uint64_t first, bool usable);

/* The first reading after the bind. For an adopted link, the run starts between the two. */
void link_counter_bound(struct link_counter *counter, uint64_t value, bool adopted);

/* The link was gone before it could be read after the bind. */
void link_counter_missed(struct link_counter *counter);

/* Readings may arrive out of order; an older one is ignored. */
void link_counter_read(struct link_counter *counter, uint64_t value);

/* The link is gone. final says whether the last reading was its final count. */
void link_counter_end(struct link_counter *counter, bool final);

/* Call after a reading and before the recorder is told to cut. */
void link_counter_mark(struct link_counter *counter);

/*
 * Call after the cut and another reading, with the run's totals. lost is all frames known to be
 * lost, in either direction: nothing says which way they went.
 */
struct shortfall link_counter_settle(struct link_counter *counter, uint64_t written, uint64_t lost);
