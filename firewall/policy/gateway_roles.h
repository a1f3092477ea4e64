/* What else a gateway is to its guest: its router, and its DHCP server. */
#pragma once

#include "firewall/policy/policy.h"

/* After a policy's last key: settles them, and lists the gateway among the routers and servers. */
must_check int gateway_roles_add(struct policy *policy, struct err *e);
