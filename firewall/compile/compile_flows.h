/* The part of the flows' chains that can be compiled by itself. compiler.h has the whole. */
#pragma once

#include "firewall/compile/classify.h"
#include "firewall/policy/policy.h"

/* Adds the chain that puts a packet from the guest to the policy's rules, and then to its mode. */
const struct chain *compile_flows_lookups(struct table *table, const struct policy *policy,
					  enum ip_family family, enum classify_scope scope);
