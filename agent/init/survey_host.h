/* What the host's own settings suggest for a guest on one of its bridges. */
#pragma once

#include "agent/init/survey.h"

/*
 * Sets the NIC's host, subnet and has_uplink, and guesses what is still unknown of its router, DHCP
 * server and resolvers. A bridge that is missing or has no IPv4 address says nothing.
 */
must_check int survey_host_bridge(struct surveyed_nic *nic, const char *bridge, struct err *e);
