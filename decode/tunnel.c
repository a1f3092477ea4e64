#include "decode/tunnel.h"

#include <linux/if_ether.h>

#include "core/mem.h"

struct numbered {
	uint16_t number;
	const char *name;
};

static const struct numbered by_protocol[] = {
	{ IPPROTO_IPIP, "IP in IP" },
	{ IPPROTO_IPV6, "IPv6 in IP" },
	{ IPPROTO_GRE, "GRE" },
	{ IPPROTO_ESP, "IPsec" },
	{ IPPROTO_AH, "IPsec" },
	{ 97, "EtherIP" },
	{ 115, "L2TP" },
	{ IPPROTO_MPLS, "MPLS in IP" },
	{ 143, "Ethernet in IP" },
};

static const struct numbered by_udp_port[] = {
	{ 1194, "OpenVPN" }, { 1701, "L2TP" },  { 2152, "GTP" },         { 3544, "Teredo" },
	{ 4500, "IPsec" },   { 4754, "GRE" },   { 4789, "VXLAN" },       { 4790, "VXLAN" },
	{ 6081, "Geneve" },  { 8472, "VXLAN" }, { 6635, "MPLS in UDP" },
};

enum {
	GENEVE_HEADER_SIZE = 8,
	VXLAN_START = 0x08000000,
	VXLAN_TYPE_AT = 20, /* of the frame inside */
	WIREGUARD_HANDSHAKE = 0x01000000,
	WIREGUARD_HANDSHAKE_SIZE = 148,
};

static const char *name_of(const struct numbered *list, size_t count, uint16_t number)
{
	for (size_t i = 0; i < count; i++) {
		if (list[i].number == number)
			return list[i].name;
	}
	return NULL;
}

/* Version 0 and no flags, and then an Ethernet frame, or a packet of the stated IP version. */
static bool is_geneve(struct cursor payload)
{
	const uint64_t type = cursor_peek(payload, 0, 4) & 0xc0ffffff;
	const size_t inner_at = GENEVE_HEADER_SIZE + cursor_peek(payload, 0, 1) * 4;
	const uint64_t version = cursor_peek(payload, inner_at, 1) >> 4;

	if (cursor_peek(payload, 7, 1))
		return false;
	return type == ETH_P_TEB || (type == ETH_P_IP && version == 4) ||
	       (type == ETH_P_IPV6 && version == 6);
}

/* Any port will do for these, so they are also told by how they begin. */
static const char *by_shape(struct cursor payload)
{
	const uint64_t start = cursor_peek(payload, 0, 4);

	if (start == WIREGUARD_HANDSHAKE && payload.left == WIREGUARD_HANDSHAKE_SIZE)
		return "WireGuard";
	if (is_geneve(payload))
		return "Geneve";
	if (start != VXLAN_START)
		return NULL;

	const uint64_t inner = cursor_peek(payload, VXLAN_TYPE_AT, 2);

	return inner == ETH_P_IP || inner == ETH_P_IPV6 || inner == ETH_P_ARP ? "VXLAN" : NULL;
}

const char *tunnel_of(const struct packet *p, uint16_t port)
{
	if (p->kind != PACKET_IP || p->protocol == IPPROTO_TCP)
		return NULL;
	if (!packet_is_udp(p))
		return name_of(by_protocol, ARRAY_LEN(by_protocol), p->protocol);

	const char *name = name_of(by_udp_port, ARRAY_LEN(by_udp_port), port);

	return name || p->is_fragment ? name : by_shape(p->payload);
}
