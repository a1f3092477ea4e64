/* Our program as a classic tc filter. Errors name the link by its role, since callers add more. */
#pragma once

#include <stdbool.h>

#include "capture/inline/program.h"

enum tc_side {
	TC_INGRESS,
	TC_EGRESS,
};

struct tc_place {
	int link;
	enum tc_side side;
	uint32_t priority; /* from 1, which runs first */
};

/*
 * Gives the link a qdisc for filters on that side, unless it has one. On the way in that is the
 * plain ingress qdisc: a hypervisor deletes it to set a rate limit, and would fail on a clsact.
 */
must_check int tc_add_qdisc(const struct tc_place *place, struct err *e);

must_check int tc_attach(const struct tc_place *place, const struct inline_program *program,
			 struct err *e);

/* The id of the program that some run has put there, or 0. */
uint32_t tc_attached_id(const struct tc_place *place);

/* Removes any run's filter, and then an ingress qdisc that has no other. */
must_check int tc_detach(const struct tc_place *place, struct err *e);
