/* The rules that every policy has. They rank like any other, but lose a tie to the operator's. */
#pragma once

#include "firewall/policy/policy.h"

void builtin_add(struct policy *policy, const struct prefixes *host);
