/*
 * The rules that bring to the gateway what the guest sent elsewhere. The tap's rules let such a
 * packet pass with a mark, so these must see to it that it gets nowhere else:
 *
 *   bridge forward    drops it, if it was sent to another MAC than the host's
 *   prerouting, first turns the mark into a priority, since the host's firewall may rewrite marks
 *   prerouting, nat   sends it to the gateway; the kernel remembers where it was bound
 *   prerouting, last  drops it unless it is now for the gateway, as when the kernel does not track
 *                     it, or tracks it as an earlier run's. So a host that forwards cannot send it
 * on
 *
 * A DHCP request is marked too. It stays a broadcast, and the mark is what its socket goes by.
 */
#pragma once

#include "firewall/compile/compile_gateway.h"

#define CAUGHT_COUNTER "caught"

/* Whether the policy's rules mark any packet. */
bool catch_is_needed(const struct policy *policy);

/* For the tap's rules: sends on to taken what policy_decide takes for caught, and marks a packet.
 */
void catch_add_tests(const struct policy *policy, struct chain *chain, const struct chain *taken);
struct term catch_mark(const struct gateway_identity *gateway);

void compile_catch_bridge(struct table *table, const struct gateway_identity *gateway);
void compile_catch_inet(struct table *table, const struct policy *policy,
			const struct gateway_identity *gateway);
