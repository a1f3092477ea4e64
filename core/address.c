#include "core/address.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdlib.h>

#include "core/text.h"

static bool read_mac(const char *text, struct mac *mac)
{
	if (strlen(text) != 17 || (text[2] != ':' && text[2] != '-'))
		return false;
	for (size_t i = 0; i < sizeof(mac->bytes); i++) {
		const char *pair = text + 3 * i;

		if (!isxdigit((unsigned char)pair[0]) || !isxdigit((unsigned char)pair[1]) ||
		    (pair[2] && pair[2] != text[2]))
			return false;
		mac->bytes[i] = (uint8_t)strtoul(pair, NULL, 16);
	}
	return true;
}

int mac_parse(const char *text, struct mac *mac, struct err *e)
{
	static const struct mac zero;

	if (!read_mac(text, mac))
		return err_usage(e, "'%s' is not a MAC address; write it like 52:54:00:12:34:56",
				 text);
	if ((mac->bytes[0] & 1) || memcmp(mac, &zero, sizeof(zero)) == 0)
		return err_usage(
			e, "MAC address %s is multicast or zero; give the guest NIC's own address",
			text);
	return 0;
}

struct address_text mac_format(const struct mac *mac, char separator)
{
	struct address_text out;

	for (size_t i = 0; i < sizeof(mac->bytes); i++) {
		text_hex(out.text + 3 * i, &mac->bytes[i], 1);
		out.text[3 * i + 2] = separator;
	}
	out.text[17] = '\0';
	return out;
}

int ip_parse(const char *text, struct ip *ip, struct err *e)
{
	const bool bracketed = text[0] == '[' && text_ends(text, "]");
	const int len = (int)strlen(text) - (bracketed ? 2 : 0);
	struct address_text bare;

	*ip = (struct ip){ .family = bracketed || strchr(text, ':') ? IP_V6 : IP_V4 };
	if (!TEXT_PUT(bare.text, "%.*s", len, bracketed ? text + 1 : text) ||
	    inet_pton(ip->family == IP_V4 ? AF_INET : AF_INET6, bare.text, ip->bytes) != 1)
		return err_usage(
			e, "'%s' is not an IP address; write it like 192.0.2.7 or 2001:db8::7",
			text);
	return 0;
}

struct address_text ip_format(const struct ip *ip)
{
	struct address_text out = { "" };

	inet_ntop(ip->family == IP_V4 ? AF_INET : AF_INET6, ip->bytes, out.text, sizeof(out.text));
	return out;
}

bool ip_equal(const struct ip *a, const struct ip *b)
{
	return a->family == b->family && memcmp(a->bytes, b->bytes, sizeof(a->bytes)) == 0;
}

bool ip_try(const char *text, struct ip *ip)
{
	*ip = (struct ip){ .family = strchr(text, ':') ? IP_V6 : IP_V4 };
	return inet_pton(ip->family == IP_V6 ? AF_INET6 : AF_INET, text, ip->bytes) == 1;
}

bool ip_is_unspecified(const struct ip *ip)
{
	return ip_equal(ip, &(struct ip){ .family = ip->family });
}

bool ip_is_link_local(const struct ip *ip)
{
	return ip->family == IP_V4 ? ip->bytes[0] == 169 && ip->bytes[1] == 254
				   : ip->bytes[0] == 0xfe && (ip->bytes[1] & 0xc0) == 0x80;
}

struct ip ip_link_local_of(const struct mac *mac)
{
	const uint8_t *m = mac->bytes;

	return (struct ip){
		IP_V6, { 0xfe, 0x80, [8] = m[0] ^ 2, m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5] }
	};
}
