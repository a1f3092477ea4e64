/* A NIC that is recorded in line: keeping its program attached, and reading what that counts. */
#pragma once

#include "capture/host/filter.h"
#include "capture/inline/egress_link.h"
#include "capture/inline/tap_hook.h"
#include "core/config/spec.h"

/* What all the NICs of a run have in common. */
struct inline_run {
	struct egress_link egress;   /* closed unless the run records in line */
	uint32_t recorded_priority;  /* that the rules ask of a frame from the guest */
	struct inline_program first; /* may be loaded ahead, for the first NIC to take over */
};

/* A zeroed struct is that of a NIC that is recorded passively. */
struct nic_inline {
	struct inline_run *run;
	uint32_t number; /* of the NIC in its run */
	struct inline_program program;
	struct tap_hook hook;
	int link;               /* that it should be on, or 0 */
	int64_t detached_since; /* steady; 0 unless the NIC has a link that lacks the program */
};

/* filter is used only if the spec has one. */
struct program_request nic_inline_request(const struct spec *spec, const struct filter *filter,
					  uint32_t recorded_priority);

/* Close it either way. */
must_check int nic_inline_open(struct nic_inline *nic, struct inline_run *run, uint32_t number,
			       const struct spec *spec, const struct filter *filter, struct err *e);
void nic_inline_close(struct nic_inline *nic);

/* After an error the link counts as detached, so that nic_inline_reattach tries again. */
must_check int nic_inline_attach(struct nic_inline *nic, int link, struct err *e);
void nic_inline_detach(struct nic_inline *nic);

/* Asks the kernel, about both directions. */
bool nic_inline_is_attached(const struct nic_inline *nic);

/* Call now and then while it is detached. Returns whether the program is back. */
bool nic_inline_reattach(struct nic_inline *nic);

/* Lets no further frame in, or through, for good. */
void nic_inline_mute(const struct nic_inline *nic);

/* Frames, over the whole run. */
struct inline_counts {
	uint64_t recorded;
	uint64_t held;
	uint64_t seen; /* the most that the link can have counted of all that the program saw */
};

struct inline_counts nic_inline_count(const struct nic_inline *nic, enum direction direction);
