/*
 * The supervisor's side of one guest NIC. It keeps the ring on whichever link has the NIC's name,
 * and keeps the accounts: every frame is written or in a gap.
 */
#pragma once

#include "capture/host/filter.h"
#include "capture/host/link.h"
#include "capture/host/link_counter.h"
#include "capture/host/losses.h"
#include "capture/host/nic_inline.h"
#include "capture/host/ring.h"

/* Totals that a rollover must be able to subtract. */
struct nic_totals {
	uint64_t written[DIRECTIONS];
	uint64_t lost;
	uint64_t foreign;
	uint64_t held[DIRECTIONS];
};

struct nic {
	struct nic_spec spec;
	const struct spec *run;
	const struct links *links;
	struct nic_counters *shared;
	int ring; /* the packet socket, or -1 in line */
	struct nic_inline in_line;
	struct filter port_filter;
	struct filter shared_filter;

	struct link link; /* index 0 while there is none */
	enum link_role role;
	bool prepared; /* for early_bind.h: the ring has a port's filter, and awaits its link */
	_Atomic bool binding;
	_Atomic int bound_while_down; /* the last link that early_bind.h was in time for */
	int refused_index;            /* of a link that has the name but cannot be recorded */
	struct link renamed; /* the last one to be renamed away, for whoever must deal with it */
	bool ever_up;
	bool ever_carrier;
	bool had_carrier; /* the current link */
	bool adopted;
	bool retired;       /* the run is ending, and takes no new link */
	bool released;      /* its link is gone, and the next one of that name may be anybody's */
	bool ring_basis;    /* some link's counters were of no use */
	int64_t gone_since; /* steady; 0 while the guest is there, or has yet to come */

	json_t *facts; /* of the latest link, for the manifest */

	struct link_counter link_counters_read[DIRECTIONS];
	struct losses losses;
	struct ring_counts ring_counts;
	uint64_t truncated;
	uint64_t written[DIRECTIONS];
	uint64_t held[DIRECTIONS];   /* as of the last poll */
	uint64_t missed[DIRECTIONS]; /* in line: counted by the link, and not by the program */
	struct nic_totals before;    /* in earlier bundles */
};

/* Compiles the filters. The pointers must outlive the NIC. Close it either way. */
must_check int nic_open(struct nic *nic, const struct nic_spec *spec, const struct spec *run,
			const struct links *links, struct nic_counters *shared,
			struct bundle *bundle, struct err *e);
void nic_close(struct nic *nic);

/* Allocates the ring: an in-line one if the run has an egress link. number is the NIC's. */
must_check int nic_open_ring(struct nic *nic, struct inline_run *run, uint32_t number,
			     struct err *e);

static inline bool nic_is_inline(const struct nic *nic)
{
	return nic->in_line.run != NULL;
}

/* For any thread: binds a prepared ring, unless it is bound. Returns whether this call did. */
bool nic_bind_prepared(struct nic *nic, int link);

/* Lets no further frame into the ring, and takes no new link. */
void nic_retire(struct nic *nic);

/* Call on every tick. In line, notices a program that was detached, and puts it back. */
void nic_keep_attached(struct nic *nic);

/* Attaches to the link if it is there already. An error means that it cannot be recorded. */
must_check int nic_adopt(struct nic *nic, struct err *e);

/* Takes any link's event; those of other links are ignored. */
void nic_on_link(struct nic *nic, const struct link *link, bool removed);

/* Finds its way again after netlink dropped events. */
void nic_resync(struct nic *nic);

/* Reads the link's counters. */
void nic_refresh(struct nic *nic);

/* The start of its segments' file names: the MAC, if it has its own, or else the interface. */
struct address_text nic_segment_stem(const struct nic_spec *spec);
