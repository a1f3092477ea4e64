/*
 * The link by way of which frames reach the guest when a run records in line.
 *
 * On a tap's way out, nftables comes before tc. No rule could there tell whether our program is
 * about to see a frame, and before Linux 6.6 no program can sit there beside a hypervisor's rate
 * limit. So the rules send every frame that they allow to this link, a tap of the run's own that
 * stays down, and the NIC's program takes it on from there. Without the program a frame ends here,
 * and without the link the rules drop it. The link goes with the supervisor, however that ends.
 */
#pragma once

#include <stdbool.h>

#include "capture/inline/program.h"

/* A zeroed struct is closed. */
struct egress_link {
	int index;
	int fd;
};

must_check int egress_link_open(struct egress_link *link, struct err *e);
void egress_link_close(struct egress_link *link);

/*
 * nic is the NIC's number in its run. A link that someone has deleted is made again, with the
 * index that the rules know. Does nothing if the program is there.
 */
must_check int egress_link_attach(struct egress_link *link, const struct inline_program *program,
				  uint32_t nic, struct err *e);

bool egress_link_is_attached(const struct egress_link *link, const struct inline_program *program,
			     uint32_t nic);
