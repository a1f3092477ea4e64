/*
 * Which address the guest was given for which name, so that a connection with no Host and no SNI
 * can be judged by name. It is kept in the usage, and so outlives the process.
 */
#pragma once

#include "gateway/shared/gateway_state.h"

/* Where a simulation's addresses lie. No network routes it. */
static const struct prefix made_up_range = { { IP_V4, { 198, 19 } }, 16 };

/* A simulation asks no upstream, and behind a parent proxy the upstream may know no public name. */
bool given_are_made_up(const struct policy *policy);
struct ip given_make_up(const struct known_name *name);

/* For an address from the upstream. Past GIVEN_ADDRESSES_MAX the oldest is forgotten. */
void given_add(struct gateway_state *state, const struct known_name *name,
	       const struct ip *address);

/*
 * Of the names that the address was given for, the latest that may be reached on the port, or else
 * the latest of any. NULL if there is none.
 */
const char *given_name_for(const struct gateway_state *state, const struct ip *address,
			   uint16_t port);
