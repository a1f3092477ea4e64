/* MAC and IP addresses. Errors have STATUS_USAGE. */
#pragma once

#include "core/err.h"

struct mac {
	uint8_t bytes[6];
};

enum ip_family {
	IP_V4,
	IP_V6,
	IP_FAMILIES,
};

/* An IPv4 address fills the first four bytes; the rest are zero. */
struct ip {
	enum ip_family family;
	uint8_t bytes[16];
};

struct address_text {
	char text[64];
};

/* Six pairs of hex digits joined by ':' or '-'. Only a unicast address can be a guest's. */
must_check int mac_parse(const char *text, struct mac *mac, struct err *e);
struct address_text mac_format(const struct mac *mac, char separator);

/* A dotted quad, or an IPv6 address with or without brackets. */
must_check int ip_parse(const char *text, struct ip *ip, struct err *e);
struct address_text ip_format(const struct ip *ip);
bool ip_equal(const struct ip *a, const struct ip *b);

/* Whether text is an address, without brackets. */
bool ip_try(const char *text, struct ip *ip);

bool ip_is_unspecified(const struct ip *ip);
bool ip_is_link_local(const struct ip *ip);

/* The IPv6 link-local address that is made from a MAC. */
struct ip ip_link_local_of(const struct mac *mac);

static inline size_t ip_size(enum ip_family family)
{
	return family == IP_V4 ? 4 : 16;
}
