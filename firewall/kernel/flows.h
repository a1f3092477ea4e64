/* The flows that the kernel tracks for a guest. */
#pragma once

#include "firewall/compile/table.h"
#include "firewall/policy/policy.h"

/* The set of flows opened from one side. PROTOCOL_OTHER is for all that have no ports. */
struct symbol flows_set(bool inbound, enum protocol protocol, enum ip_family family);

/* Forgets the flows that the policy would not let open, so that their answers stop too. */
must_check int flows_revoke(int nft, const char *table, const struct policy *policy, struct err *e);
