/* A DHCP client's request and the reply to it (RFC 2131), for a server with one address for each
 * MAC. */
#pragma once

#include "core/buffer.h"
#include "core/cursor.h"
#include "gateway/shared/protocol.h"

enum dhcp_type {
	DHCP_NOTHING,
	DHCP_DISCOVER,
	DHCP_OFFER,
	DHCP_REQUEST,
	DHCP_ACK = 5,
	DHCP_NAK,
	DHCP_INFORM = 8,
};

struct dhcp_request {
	uint8_t type;
	uint8_t id[4];
	uint8_t flags[2];
	struct mac client;
	/* These three are 0.0.0.0 if it gives none. */
	struct ip current;
	struct ip wanted;
	struct ip server;
	struct cursor client_id; /* in the message */
};

/* False unless it is a request from a client on Ethernet. */
bool dhcp_request_read(struct cursor message, struct dhcp_request *request);

/* Writes the reply, unless the result is DHCP_NOTHING. routes says that server is the router too.
 */
enum dhcp_type dhcp_reply_write(const struct dhcp_request *request,
				const struct gateway_lease *lease, const struct ip *server,
				bool routes, struct buffer *reply);
