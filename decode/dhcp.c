#include "decode/dhcp.h"

#include "core/bootp.h"
#include "core/ports.h"

#define MESSAGE_ACK 5

enum option {
	OPTION_PAD = 0,
	OPTION_MASK = 1,
	OPTION_ROUTERS = 3,
	OPTION_RESOLVERS = 6,
	OPTION_DOMAIN = 15,
	OPTION_MESSAGE = 53,
	OPTION_END = 255,
};

static void read_addresses(struct cursor value, struct dhcp_addresses *list)
{
	while (value.left >= ip_size(IP_V4) && list->count < DHCP_ADDRESSES_MAX)
		cursor_copy(&value, list->items[list->count++].bytes, ip_size(IP_V4));
}

static void read_option(uint8_t code, struct cursor value, struct dhcp_answer *answer)
{
	if (code == OPTION_MESSAGE)
		answer->acknowledges = cursor_u8(&value) == MESSAGE_ACK;
	else if (code == OPTION_MASK)
		answer->subnet_len = (uint8_t)__builtin_popcount(cursor_be32(&value));
	else if (code == OPTION_ROUTERS)
		read_addresses(value, &answer->routers);
	else if (code == OPTION_RESOLVERS)
		read_addresses(value, &answer->resolvers);
	else if (code == OPTION_DOMAIN)
		answer->domain = value;
}

static void copy_at(struct cursor c, size_t offset, void *out, size_t len)
{
	cursor_take(&c, offset);
	cursor_copy(&c, out, len);
}

bool dhcp_parse_answer(const struct packet *p, struct dhcp_answer *answer)
{
	struct cursor c = p->payload;

	if (!packet_is_udp(p) || p->from.family != IP_V4 || p->from_port != PORT_DHCP_SERVER ||
	    p->to_port != PORT_DHCP_CLIENT || cursor_peek(c, 0, 1) != BOOTP_REPLY ||
	    cursor_peek(c, BOOTP_COOKIE_AT, sizeof(uint32_t)) != BOOTP_COOKIE)
		return false;
	*answer = (struct dhcp_answer){ 0 };
	copy_at(c, BOOTP_YOUR_ADDRESS_AT, answer->address.bytes, ip_size(IP_V4));
	copy_at(c, BOOTP_CLIENT_MAC_AT, &answer->client, sizeof(answer->client));
	cursor_take(&c, BOOTP_COOKIE_AT + sizeof(uint32_t));
	for (uint8_t code; c.left && (code = cursor_u8(&c)) != OPTION_END;) {
		if (code != OPTION_PAD)
			read_option(code, cursor_sized(&c, 1), answer);
	}
	return true;
}
