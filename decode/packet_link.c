#include "decode/packet_link.h"

#include <linux/if_ether.h>
#include <pcap/dlt.h>
#include <sys/socket.h>

#define WRAPPINGS_MAX 8

enum {
	MPLS_BOTTOM = 0x100,
	PPP_ADDRESS_AND_CONTROL = 0xff03,
	PPP_IP4 = 0x21,
	PPP_IP6 = 0x57,
	PPP_MPLS = 0x281,
	PPP_CONTROL = 0x8000,
	PPPOE_SESSION = 0x1100, /* version, type and code */
	LLC_SNAP = 0xaaaa03,
	OUI_BRIDGE_TUNNEL = 0xf8, /* with this or 0, SNAP's type is an ethertype */
	NFLOG_PAYLOAD = 9,
	NFLOG_HEADER_SIZE = 4, /* of the frame, and of each attribute */
};

bool packet_link_is_known(int link)
{
	return link == DLT_EN10MB || link == DLT_LINUX_SLL || link == DLT_LINUX_SLL2 ||
	       link == DLT_RAW || link == DLT_IPV4 || link == DLT_IPV6 || link == DLT_NULL ||
	       link == DLT_LOOP || link == DLT_PPP || link == DLT_PPP_SERIAL ||
	       link == DLT_PPP_ETHER || link == DLT_PPP_WITH_DIR || link == DLT_NFLOG;
}

static bool is_tag(uint16_t type)
{
	return type == ETH_P_8021Q || type == ETH_P_8021AD || type == ETH_P_QINQ1 ||
	       type == ETH_P_QINQ2 || type == ETH_P_QINQ3;
}

static uint16_t skip_tags(uint16_t type, struct cursor *c)
{
	while (is_tag(type))
		type = (uint16_t)cursor_be32(c);
	/* A smaller one is a length. */
	return type < ETH_P_802_3_MIN ? 0 : type;
}

static uint16_t type_by_version(struct cursor c)
{
	return cursor_peek(c, 0, 1) >> 4 == 6 ? ETH_P_IPV6 : ETH_P_IP;
}

/* PPP's own protocols, such as LCP, come out as PPPoE's discovery: both only set up the link. */
static uint16_t parse_ppp(struct cursor *c)
{
	if (cursor_peek(*c, 0, 2) == PPP_ADDRESS_AND_CONTROL)
		cursor_take(c, 2);

	/* An odd first byte is a number that was compressed. */
	const uint64_t protocol = cursor_number(c, cursor_peek(*c, 0, 1) & 1 ? 1 : 2);

	if (protocol == PPP_IP4)
		return ETH_P_IP;
	if (protocol == PPP_IP6)
		return ETH_P_IPV6;
	if (protocol == PPP_MPLS)
		return ETH_P_MPLS_UC;
	return protocol & PPP_CONTROL ? ETH_P_PPP_DISC : ETH_P_PPP_SES;
}

/* Lengths are in the byte order of the machine that wrote them; libpcap turns them into ours. */
static uint16_t parse_nflog(struct cursor *c)
{
	const uint8_t family = cursor_u8(c);
	struct {
		uint16_t len;
		uint16_t type;
	} attribute = { NFLOG_HEADER_SIZE, 0 };

	cursor_take(c, NFLOG_HEADER_SIZE - 1);
	while (attribute.type != NFLOG_PAYLOAD && !c->bad) {
		cursor_take(c, ((size_t)attribute.len + 3) / 4 * 4 - NFLOG_HEADER_SIZE);
		cursor_copy(c, &attribute, sizeof(attribute));
	}
	/* The ARP family's number is that of AF_AX25. */
	return family == AF_AX25 ? ETH_P_ARP : type_by_version(*c);
}

static uint16_t parse_header(int link, struct cursor *c, struct link_header *h)
{
	const struct cursor start = *c;

	switch (link) {
	case DLT_EN10MB:
		cursor_copy(c, &h->to_mac, sizeof(h->to_mac));
		cursor_copy(c, &h->from_mac, sizeof(h->from_mac));
		h->has_macs = !c->bad;
		return cursor_be16(c);
	case DLT_LINUX_SLL:
		cursor_take(c, 14);
		return cursor_be16(c);
	case DLT_LINUX_SLL2:
		cursor_take(c, 20);
		return (uint16_t)cursor_peek(start, 0, 2);
	case DLT_PPP:
	case DLT_PPP_SERIAL:
		return parse_ppp(c);
	case DLT_PPP_WITH_DIR:
		cursor_take(c, 1);
		return parse_ppp(c);
	case DLT_PPP_ETHER:
		return ETH_P_PPP_SES;
	case DLT_NFLOG:
		return parse_nflog(c);
	case DLT_NULL:
	case DLT_LOOP:
		/* The family's number differs from one system to the next. */
		cursor_take(c, 4);
		return type_by_version(*c);
	default:
		return type_by_version(*c);
	}
}

/* MPLS does not say what it carries. Routers guess by the first four bits too. */
static uint16_t parse_mpls(struct cursor *c)
{
	while (!(cursor_be32(c) & MPLS_BOTTOM) && !c->bad)
		continue;

	const uint64_t version = cursor_peek(*c, 0, 1) >> 4;

	if (version == 4 || version == 6)
		return type_by_version(*c);
	/* A pseudowire: an Ethernet frame, perhaps after a control word. */
	cursor_take(c, (version ? 0 : 4) + 2 * ETH_ALEN);
	return cursor_be16(c);
}

/* False if what c is at is no wrapping. */
static bool unwrap(uint16_t *type, struct cursor *c)
{
	const uint64_t oui = cursor_peek(*c, 3, 3);

	if (*type == ETH_P_MPLS_UC || *type == ETH_P_MPLS_MC) {
		*type = parse_mpls(c);
	} else if (*type == ETH_P_PPP_SES && cursor_peek(*c, 0, 2) == PPPOE_SESSION) {
		cursor_take(c, 6);
		*type = parse_ppp(c);
	} else if (!*type && cursor_peek(*c, 0, 3) == LLC_SNAP &&
		   (!oui || oui == OUI_BRIDGE_TUNNEL)) {
		*type = (uint16_t)cursor_number(c, 8);
	} else {
		return false;
	}
	*type = skip_tags(*type, c);
	return true;
}

struct link_header packet_link_parse(int link, struct cursor *c)
{
	struct link_header h = { 0 };
	const uint16_t first = parse_header(link, c, &h);

	h.tagged = is_tag(first);
	h.ethertype = h.carried = skip_tags(first, c);
	for (int i = 0; i < WRAPPINGS_MAX && h.carried != ETH_P_IP; i++) {
		if (!unwrap(&h.carried, c))
			break;
	}
	return h;
}
