/* The rules that every policy has. They rank like any other, but lose a tie to the operator's. */
#pragma once

#include "firewall/policy/policy.h"

#define BUILTIN_COUNTER_PREFIX "builtin_"

/* Call it once the operator's rules are all there, and before they are indexed. */
void builtin_add(struct policy *policy, const struct prefixes *host);

/* Makes a loaded policy what policy_load would give for other host addresses. Parses nothing. */
void builtin_follow_host(struct policy *policy, const struct prefixes *host);
