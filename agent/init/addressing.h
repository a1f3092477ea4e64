/* Decides how a surveyed guest gets its address in a mode, and refuses a mode that cannot work. */
#pragma once

#include "agent/init/survey.h"
#include "firewall/policy/policy.h"

/* Gives the first NIC this IPv4 address, in place of any that the survey found. */
must_check int addressing_set_ip(struct survey *survey, enum policy_mode mode, const struct ip *ip,
				 const struct config *config, struct err *e);

/*
 * Afterwards a NIC with no IPv4 address in ips learns it from its dhcp server, if it has one. In a
 * mode with a gateway, a NIC with no dhcp server is leased its address by the gateway. Errors have
 * STATUS_USAGE, and name the flag that gives what is missing.
 */
must_check int addressing_decide(struct survey *survey, enum policy_mode mode,
				 const struct config *config, struct err *e);
