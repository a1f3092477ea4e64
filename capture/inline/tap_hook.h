/*
 * Our program on a tap's way in, ahead of any rate limiter.
 *
 * From Linux 6.6 it is a tcx link, which owes nothing to the tap's qdiscs and goes with this
 * process. Before that it is a tc filter. That one goes when the hypervisor deletes the ingress
 * qdisc, as it does to set a rate limit, and it stays when this process is killed.
 */
#pragma once

#include <stdbool.h>

#include "capture/inline/program.h"

/* A zeroed struct is attached nowhere. */
struct tap_hook {
	int link; /* the tap's index, or 0 */
	bool is_tcx;
	int tcx; /* the attachment */
};

/* The verdict that drops a frame and is not counted among the rate limiter's drops. */
int32_t tap_hook_hold_verdict(void);

/*
 * The error's code is ENODEV if the link has gone. Without may_add_qdisc, a tc filter needs the
 * link to have an ingress qdisc already.
 */
must_check int tap_hook_attach(struct tap_hook *hook, const struct inline_program *program,
			       int link, bool may_add_qdisc, struct err *e);

bool tap_hook_is_attached(const struct tap_hook *hook, const struct inline_program *program);
void tap_hook_detach(struct tap_hook *hook);

/* Removes the tc filter that a run has left on a link, if any has. */
must_check int tap_hook_clear(int link, struct err *e);
