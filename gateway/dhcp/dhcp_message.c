#include "gateway/dhcp/dhcp_message.h"

#include <arpa/inet.h>

#include "core/bootp.h"

#define REQUEST_START 0x010106 /* a request, Ethernet, a MAC of six bytes */
#define MAC_FIELD_SIZE 16
#define NAME_FIELDS_SIZE 192
#define IP4_SIZE 4
#define REPLY_SIZE_MIN 300 /* some clients take no shorter one */
#define LEASE_SECONDS (24 * 3600)

enum option {
	OPTION_PAD = 0,
	OPTION_MASK = 1,
	OPTION_ROUTER = 3,
	OPTION_RESOLVER = 6,
	OPTION_WANTED = 50,
	OPTION_LEASE_TIME = 51,
	OPTION_TYPE = 53,
	OPTION_SERVER = 54,
	OPTION_CLIENT_ID = 61,
	OPTION_END = 255,
};

static const uint8_t zeros[REPLY_SIZE_MIN];

static void read_option(uint8_t code, struct cursor value, struct dhcp_request *r)
{
	if (code == OPTION_TYPE)
		r->type = cursor_u8(&value);
	else if (code == OPTION_WANTED)
		cursor_copy(&value, r->wanted.bytes, IP4_SIZE);
	else if (code == OPTION_SERVER)
		cursor_copy(&value, r->server.bytes, IP4_SIZE);
	else if (code == OPTION_CLIENT_ID)
		r->client_id = value;
}

bool dhcp_request_read(struct cursor c, struct dhcp_request *r)
{
	const bool is_request = cursor_be32(&c) >> 8 == REQUEST_START;

	*r = (struct dhcp_request){ 0 };
	cursor_copy(&c, r->id, sizeof(r->id));
	cursor_be16(&c); /* the seconds that it has waited */
	cursor_copy(&c, r->flags, sizeof(r->flags));
	cursor_copy(&c, r->current.bytes, IP4_SIZE);
	cursor_take(&c, UINT64_C(3) * IP4_SIZE);
	cursor_copy(&c, &r->client, sizeof(r->client));
	cursor_take(&c, MAC_FIELD_SIZE - sizeof(r->client) + NAME_FIELDS_SIZE);
	if (!is_request || cursor_be32(&c) != BOOTP_COOKIE)
		return false;
	for (uint8_t code; c.left && (code = cursor_u8(&c)) != OPTION_END;) {
		if (code != OPTION_PAD)
			read_option(code, cursor_sized(&c, 1), r);
	}
	return !c.bad;
}

static enum dhcp_type reply_type(const struct dhcp_request *r, const struct gateway_lease *lease,
				 const struct ip *server)
{
	const struct ip *asked = ip_is_unspecified(&r->wanted) ? &r->current : &r->wanted;

	if (r->type == DHCP_DISCOVER)
		return DHCP_OFFER;
	if (r->type == DHCP_INFORM)
		return DHCP_ACK;
	if (r->type != DHCP_REQUEST ||
	    (!ip_is_unspecified(&r->server) && !ip_equal(&r->server, server)))
		return DHCP_NOTHING;
	return ip_equal(asked, &lease->address) ? DHCP_ACK : DHCP_NAK;
}

static void add_option(struct buffer *out, enum option code, const void *value, size_t len)
{
	buffer_add(out, (const uint8_t[]){ (uint8_t)code, (uint8_t)len }, 2);
	buffer_add(out, value, len);
}

static void add_number(struct buffer *out, enum option code, uint32_t number)
{
	add_option(out, code, &(uint32_t){ htonl(number) }, sizeof(number));
}

enum dhcp_type dhcp_reply_write(const struct dhcp_request *r, const struct gateway_lease *lease,
				const struct ip *server, bool routes, struct buffer *out)
{
	const enum dhcp_type type = reply_type(r, lease, server);
	const bool leases = type != DHCP_NAK && r->type != DHCP_INFORM;

	if (type == DHCP_NOTHING)
		return type;
	buffer_add(out, (const uint8_t[]){ 2, 1, sizeof(r->client), 0 }, 4);
	buffer_add(out, r->id, sizeof(r->id));
	buffer_add(out, zeros, 2);
	buffer_add(out, r->flags, sizeof(r->flags));
	buffer_add(out, type == DHCP_ACK ? r->current.bytes : zeros, IP4_SIZE);
	buffer_add(out, leases ? lease->address.bytes : zeros, IP4_SIZE);
	buffer_add(out, zeros, (size_t)2 * IP4_SIZE);
	buffer_add(out, &r->client, sizeof(r->client));
	buffer_add(out, zeros, MAC_FIELD_SIZE - sizeof(r->client) + NAME_FIELDS_SIZE);
	buffer_add(out, &(uint32_t){ htonl(BOOTP_COOKIE) }, sizeof(uint32_t));
	add_option(out, OPTION_TYPE, &(uint8_t){ (uint8_t)type }, 1);
	add_option(out, OPTION_SERVER, server->bytes, IP4_SIZE);
	if (leases)
		add_number(out, OPTION_LEASE_TIME, LEASE_SECONDS);
	if (type != DHCP_NAK) {
		add_number(out, OPTION_MASK, (uint32_t)(UINT64_MAX << (32 - lease->subnet_len)));
		add_option(out, OPTION_RESOLVER, server->bytes, IP4_SIZE);
	}
	if (type != DHCP_NAK && routes)
		add_option(out, OPTION_ROUTER, server->bytes, IP4_SIZE);
	if (r->client_id.left)
		add_option(out, OPTION_CLIENT_ID, r->client_id.at, r->client_id.left);
	buffer_add(out, &(uint8_t){ OPTION_END }, 1);
	if (out->len < REPLY_SIZE_MIN)
		buffer_add(out, zeros, REPLY_SIZE_MIN - out->len);
	return type;
}
