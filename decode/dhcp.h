/* A DHCP server's answer (RFC 2131): what it tells a client about its address and its link. */
#pragma once

#include "core/ports.h"
#include "decode/packet.h"

#define DHCP_ADDRESSES_MAX 4

struct dhcp_addresses {
	struct ip items[DHCP_ADDRESSES_MAX];
	size_t count;
};

struct dhcp_answer {
	bool acknowledges; /* it is an ACK, and not an offer or a refusal */
	struct mac client;
	struct ip address;  /* 0.0.0.0 if it gives none */
	uint8_t subnet_len; /* 0 if it gives no mask */
	struct dhcp_addresses routers;
	struct dhcp_addresses resolvers;
	struct cursor domain; /* in the packet, as it was sent; empty if it gives none */
};

/* False if the packet is no such answer. It does not look at who sent it. */
bool dhcp_parse_answer(const struct packet *packet, struct dhcp_answer *answer);

static inline bool packet_asks_dhcp(const struct packet *p)
{
	return packet_is_udp(p) && p->from.family == IP_V4 && p->from_port == PORT_DHCP_CLIENT &&
	       p->to_port == PORT_DHCP_SERVER;
}
