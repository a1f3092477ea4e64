#include "decode/community_id.h"

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <string.h>

#include "core/buffer.h"
#include "core/mem.h"

/* The types that answer each other, which then stand in for the two ports. */
static const struct {
	enum ip_family family;
	uint8_t types[2];
} icmp_pairs[] = { { IP_V4, { 8, 0 } },     { IP_V4, { 13, 14 } },   { IP_V4, { 15, 16 } },
		   { IP_V4, { 10, 9 } },    { IP_V4, { 17, 18 } },   { IP_V6, { 128, 129 } },
		   { IP_V6, { 130, 131 } }, { IP_V6, { 133, 134 } }, { IP_V6, { 135, 136 } },
		   { IP_V6, { 139, 140 } }, { IP_V6, { 144, 145 } } };

/* Returns whether the type has a counterpart. */
static bool take_icmp(const struct packet *p, struct community_tuple *tuple)
{
	struct cursor header = p->transport;
	const uint8_t type = cursor_u8(&header);

	tuple->ports[0] = type;
	tuple->ports[1] = cursor_u8(&header);
	for (size_t i = 0; i < ARRAY_LEN(icmp_pairs); i++) {
		const uint8_t *pair = icmp_pairs[i].types;

		if (icmp_pairs[i].family == p->from.family &&
		    (type == pair[0] || type == pair[1])) {
			tuple->ports[1] = type == pair[0] ? pair[1] : pair[0];
			return true;
		}
	}
	return false;
}

struct community_tuple community_tuple_of(const struct packet *p)
{
	struct community_tuple t = { { p->from, p->to },
				     { p->from_port, p->to_port },
				     p->protocol,
				     p->has_ports || p->is_icmp || p->protocol == IPPROTO_SCTP };
	struct cursor header = p->transport;

	if (p->protocol == IPPROTO_SCTP) {
		t.ports[0] = cursor_be16(&header);
		t.ports[1] = cursor_be16(&header);
	}
	if (p->is_icmp && !take_icmp(p, &t))
		return t;
	const int order = memcmp(p->from.bytes, p->to.bytes, sizeof(p->from.bytes));

	if (order < 0 || (order == 0 && t.ports[0] < t.ports[1]))
		return t;
	return (struct community_tuple){
		{ p->to, p->from }, { t.ports[1], t.ports[0] }, t.protocol, t.has_ports
	};
}

struct community_id community_id_of(const struct community_tuple *t)
{
	const uint16_t seed = 0;
	const uint16_t ports[2] = { htons(t->ports[0]), htons(t->ports[1]) };
	scoped_buffer struct buffer input = { 0 };
	uint8_t hash[SHA_DIGEST_LENGTH];
	struct community_id id = { "1:" };

	buffer_add(&input, &seed, sizeof(seed));
	for (size_t i = 0; i < ARRAY_LEN(t->addresses); i++)
		buffer_add(&input, t->addresses[i].bytes, ip_size(t->addresses[i].family));
	buffer_add(&input, (const uint8_t[]){ (uint8_t)t->protocol, 0 }, 2);
	buffer_add(&input, ports, t->has_ports ? sizeof(ports) : 0);
	mem_must(SHA1((const uint8_t *)input.data, input.len, hash));
	EVP_EncodeBlock((uint8_t *)id.text + strlen("1:"), hash, sizeof(hash));
	return id;
}
