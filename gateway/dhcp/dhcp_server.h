/* Leases each NIC its `ip`. The run's rules see to it that only its own guest reaches the socket.
 */
#pragma once

#include "gateway/shared/gateway_state.h"

/* For as long as the process lives. The socket has IP_PKTINFO and SO_BROADCAST. */
must_check int dhcp_server_open(struct gateway_state *state, int socket, struct err *e);
