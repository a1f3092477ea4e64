/* What the host's own settings suggest for a guest on one of its bridges. */
#pragma once

#include "agent/init/survey.h"

/*
 * Sets the NIC's host, subnet and has_uplink, and guesses its router if that is unknown. A bridge
 * that is missing or has no IPv4 address says nothing.
 */
must_check int survey_host_bridge(struct surveyed_nic *nic, const char *bridge, struct err *e);

/* Guesses the DHCP server and the resolvers that are still unknown, once the router is settled. */
void survey_guess_servers(struct surveyed_nic *nic);
