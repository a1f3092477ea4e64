#include "decode/packet.h"

#include <linux/if_ether.h>
#include <pcap/dlt.h>

#include "core/checksum.h"
#include "decode/packet_link.h"

#define EXTENSIONS_MAX 16

static struct ip read_ip(struct cursor *c, enum ip_family family)
{
	struct ip ip = { .family = family };

	cursor_copy(c, ip.bytes, ip_size(family));
	return ip;
}

struct ip packet_neighbour(const struct packet *packet)
{
	struct cursor body = packet->payload;

	return read_ip(&body, IP_V6);
}

static void parse_arp(struct cursor *c, struct packet *p)
{
	p->kind = PACKET_ARP;
	p->malformed = cursor_number(c, 6) != UINT64_C(0x000108000604) && !c->bad;
	p->arp_operation = cursor_be16(c);
	cursor_copy(c, &p->arp_mac, sizeof(p->arp_mac));
	p->from = read_ip(c, IP_V4);
	cursor_take(c, sizeof(struct mac));
	p->to = read_ip(c, IP_V4);
}

/* A length of 0 is what segmentation offload leaves in a frame too large for the field. */
static void bound(struct cursor *c, size_t stated, bool unstated, uint32_t uncaptured,
		  struct packet *p)
{
	const size_t len = unstated ? c->left + uncaptured : stated;

	p->malformed |= len > c->left + uncaptured;
	p->missing = len > c->left ? (uint32_t)(len - c->left) : 0;
	*c = cursor_take_some(c, len);
}

static void parse_ip4(struct cursor *c, uint32_t uncaptured, struct packet *p)
{
	const uint8_t first = cursor_u8(c);
	const size_t header_len = (size_t)(first & 15) * 4;

	cursor_u8(c);

	const uint16_t total = cursor_be16(c);

	p->fragment_id = cursor_be16(c);

	const uint16_t fragment = cursor_be16(c);

	p->hops = cursor_u8(c);
	p->protocol = cursor_u8(c);
	cursor_be16(c);
	p->from = read_ip(c, IP_V4);
	p->to = read_ip(c, IP_V4);
	if (c->bad)
		return;
	p->kind = PACKET_IP;
	p->malformed = first >> 4 != 4 || header_len < 20 ||
		       (total ? total < header_len : p->protocol != IPPROTO_TCP);
	if (p->malformed)
		return;
	p->has_options = header_len > 20;
	p->more_fragments = fragment & 0x2000;
	p->fragment_offset = (fragment & 0x1fffU) * 8;
	p->is_fragment = p->more_fragments || p->fragment_offset;
	cursor_take(c, header_len - 20);
	if (!c->bad)
		bound(c, total - header_len, !total, uncaptured, p);
}

static bool is_extension(uint8_t next)
{
	return next == IPPROTO_HOPOPTS || next == IPPROTO_ROUTING || next == IPPROTO_DSTOPTS;
}

static void skip_extensions(struct cursor *c, struct packet *p)
{
	for (int i = 0; p->from.family == IP_V6 && is_extension(p->protocol) && !c->bad; i++) {
		p->has_options = true;
		p->has_route |= p->protocol == IPPROTO_ROUTING;
		p->protocol = cursor_u8(c);
		cursor_take(c, i == EXTENSIONS_MAX ? SIZE_MAX : cursor_u8(c) * 8U + 6);
	}
}

static void parse_ip6(struct cursor *c, uint32_t uncaptured, struct packet *p)
{
	const uint32_t first = cursor_be32(c);
	const uint16_t len = cursor_be16(c);

	p->protocol = cursor_u8(c);
	p->hops = cursor_u8(c);
	p->from = read_ip(c, IP_V6);
	p->to = read_ip(c, IP_V6);
	if (c->bad)
		return;
	p->kind = PACKET_IP;
	p->malformed = first >> 28 != 6;
	bound(c, len, !len && (p->protocol == IPPROTO_TCP || p->protocol == IPPROTO_HOPOPTS),
	      uncaptured, p);
	skip_extensions(c, p);
	if (p->protocol != IPPROTO_FRAGMENT || c->bad)
		return;
	p->protocol = (uint8_t)(cursor_be16(c) >> 8);

	const uint16_t fragment = cursor_be16(c);

	p->fragment_id = cursor_be32(c);
	p->more_fragments = fragment & 1;
	p->fragment_offset = fragment & 0xfff8U;
	p->is_fragment = p->more_fragments || p->fragment_offset;
}

static void parse_transport(struct cursor *c, struct packet *p)
{
	skip_extensions(c, p);
	if (p->protocol == IPPROTO_TCP || p->protocol == IPPROTO_UDP) {
		p->from_port = cursor_be16(c);
		p->to_port = cursor_be16(c);
		p->has_ports = !c->bad;
		p->sequence = cursor_be32(c);
	}
	if (p->protocol == IPPROTO_TCP) {
		p->acknowledged = cursor_be32(c);

		const size_t header_len = (size_t)(cursor_u8(c) >> 4) * 4;

		p->tcp_flags = cursor_u8(c);
		/* The rest of the header may be clipped without hiding anything. */
		(p->missing ? cursor_take_some : cursor_take)(c, header_len < 20 ? SIZE_MAX
										 : header_len - 14);
	} else if (p->protocol == (p->from.family == IP_V4 ? IPPROTO_ICMP : IPPROTO_ICMPV6)) {
		p->icmp_type = cursor_u8(c);
		p->is_icmp = !c->bad;
		cursor_take(c, 7);
	}
	p->payload = *c;
}

void packet_parse(const struct captured *frame, struct packet *p)
{
	const uint32_t uncaptured = frame->length - (uint32_t)frame->bytes.left;
	struct cursor c = frame->bytes;
	const struct link_header link = packet_link_parse(frame->link, &c);

	*p = (struct packet){ .has_macs = link.has_macs,
			      .from_mac = link.from_mac,
			      .to_mac = link.to_mac,
			      .tagged = link.tagged,
			      .ethertype = link.ethertype,
			      .carried = link.carried,
			      .network = c };
	if (p->carried == ETH_P_ARP)
		parse_arp(&c, p);
	else if (p->carried == ETH_P_IP)
		parse_ip4(&c, uncaptured, p);
	else if (p->carried == ETH_P_IPV6)
		parse_ip6(&c, uncaptured, p);
	p->transport = c;
	p->fragment_protocol = p->protocol;
	if (p->kind == PACKET_IP && !p->malformed && !p->fragment_offset && !c.bad)
		parse_transport(&c, p);
	p->clipped = c.bad && uncaptured;
	p->malformed |= c.bad && !uncaptured && !p->is_fragment;
}

void packet_complete(struct packet *p, uint8_t protocol, struct cursor whole)
{
	p->protocol = protocol;
	p->is_fragment = p->more_fragments = false;
	p->fragment_offset = p->missing = 0;
	p->transport = whole;
	parse_transport(&whole, p);
	p->malformed = whole.bad;
}

uint16_t packet_tag(const struct packet *p, bool outward)
{
	if (p->is_icmp)
		return (uint16_t)cursor_peek(p->transport, 4, 2);
	return outward ? p->from_port : p->to_port;
}

void packet_quoted(const struct packet *error, struct packet *quoted)
{
	packet_parse(&(struct captured){ .bytes = error->payload,
					 .length = UINT32_MAX / 2,
					 .link = DLT_RAW },
		     quoted);
}

static void fill_in(uint8_t *field, uint64_t sum, struct cursor covered)
{
	field[0] = field[1] = 0;

	const uint16_t value = checksum_finish(checksum_add(sum, covered.at, covered.left));

	field[0] = (uint8_t)(value >> 8);
	field[1] = (uint8_t)value;
}

static size_t checksum_offset(const struct packet *p)
{
	if (packet_is_tcp(p))
		return 16;
	return p->is_icmp ? 2 : 6;
}

void packet_repair(uint8_t *bytes, const struct captured *frame, bool icmp_too)
{
	struct packet p;

	packet_parse(frame, &p);
	if (p.kind != PACKET_IP || p.malformed || p.clipped)
		return;
	if (p.from.family == IP_V4)
		fill_in(bytes + (p.network.at - bytes) + 10, 0,
			cursor_of(p.network.at, (size_t)(p.transport.at - p.network.at)));
	if (!(p.has_ports || (icmp_too && p.is_icmp)) || p.is_fragment || p.missing ||
	    p.protocol != p.fragment_protocol || p.has_route)
		return;

	const size_t size = ip_size(p.from.family);
	const uint64_t sum = checksum_add(
		checksum_add(p.protocol + p.transport.left, p.from.bytes, size), p.to.bytes, size);
	uint8_t *field = bytes + (p.transport.at - bytes) + checksum_offset(&p);

	/* In UDP, 0 says that there is none. */
	if (packet_is_udp(&p) &&
	    (!(field[0] | field[1]) || cursor_peek(p.transport, 4, 2) != p.transport.left))
		return;
	fill_in(field, p.protocol == IPPROTO_ICMP ? 0 : sum, p.transport);
	if (packet_is_udp(&p) && !(field[0] | field[1]))
		field[0] = field[1] = 0xff;
}
