/*
 * A gateway's place in the host's network: its sockets, and with --netns its own table.
 *
 * With --netns the gateway still starts in the supervisor's first namespace, where the uplink is.
 * The run's tables are in the other one, so a copy of the gateway's chains goes into a table here.
 * That belongs to a socket which both processes hold: nobody else can change or flush it, and the
 * kernel removes it when the last of the two has gone.
 */
#pragma once

#include "firewall/compile/compile_gateway.h"

/* Fills in the identity's ports. fds has -1 for a socket that the policy has no use for. */
must_check int gateway_open_sockets(const struct policy *policy, struct gateway_identity *identity,
				    int fds[GATEWAY_SOCKETS], struct err *e);

/* Installs the table, or replaces it at one stroke. *nft starts as -1. */
must_check int gateway_install_home_table(int *nft, const struct policy *policy,
					  const struct gateway_identity *identity, struct err *e);
