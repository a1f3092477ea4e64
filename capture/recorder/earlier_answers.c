#include "capture/recorder/earlier_answers.h"

#include <net/ethernet.h>
#include <netinet/in.h>

#include "capture/pcapng.h"
#include "core/mem.h"
#include "core/ports.h"
#include "core/units.h"

/* At least so much of the latest is kept, and at most twice that. */
#define DNS_BYTES (128 * KIB)
#define DHCP_BYTES (4 * KIB)
#define IPV6_HEADER_SIZE 40

/* 0 unless it is a UDP datagram, or the first fragment of one. */
static uint16_t udp_source_port(struct cursor frame)
{
	cursor_take(&frame, (uint64_t)2 * ETHER_ADDR_LEN);
	uint16_t type = cursor_be16(&frame);

	if (type == ETHERTYPE_VLAN)
		type = (uint16_t)cursor_be32(&frame);
	if (type == ETHERTYPE_IPV6 && cursor_peek(frame, 6, 1) == IPPROTO_UDP)
		return (uint16_t)cursor_peek(frame, IPV6_HEADER_SIZE, 2);

	const size_t header_size = (cursor_peek(frame, 0, 1) & 15) * 4;
	const uint64_t fragment_offset = cursor_peek(frame, 6, 2) & 0x1fff;

	if (type == ETHERTYPE_IP && cursor_peek(frame, 9, 1) == IPPROTO_UDP && !fragment_offset)
		return (uint16_t)cursor_peek(frame, header_size, 2);
	return 0;
}

static void keep(struct latest_blocks *latest, struct cursor block, size_t limit)
{
	if (block.left > limit)
		return;
	if (latest->newer.len + block.left > limit) {
		buffer_free(&latest->older);
		latest->older = latest->newer;
		latest->newer = (struct buffer){ 0 };
	}
	buffer_add(&latest->newer, block.at, block.left);
}

void earlier_answers_add(struct earlier_answers *answers, const uint8_t *blocks, size_t len)
{
	struct cursor rest = cursor_of(blocks, len);

	while (rest.left) {
		const struct packet_block packet = pcapng_take_packet(&rest);
		const uint16_t port =
			packet.direction == TO_GUEST ? udp_source_port(packet.frame) : 0;

		if (port == PORT_DNS)
			keep(&answers->dns, packet.block, DNS_BYTES);
		else if (port == PORT_DHCP_SERVER)
			keep(&answers->dhcp, packet.block, DHCP_BYTES);
	}
}

void earlier_answers_file(const struct earlier_answers *answers, const struct nic_spec *nic,
			  const struct limits *limits, struct buffer *file)
{
	const struct buffer *const parts[] = { &answers->dhcp.older, &answers->dhcp.newer,
					       &answers->dns.older, &answers->dns.newer };
	uint8_t header[PCAPNG_META_MAX];

	if (!answers->dhcp.newer.len && !answers->dns.newer.len)
		return;
	buffer_add(file, header, pcapng_header(header, nic, limits));
	for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
		if (parts[i]->len)
			buffer_add(file, parts[i]->data, parts[i]->len);
	}
}
