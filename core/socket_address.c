#include "core/socket_address.h"

#include <string.h>

struct socket_address socket_address_of(const struct ip *ip, uint16_t port)
{
	struct socket_address out = { .v6 = { .sin6_family = AF_INET6, .sin6_port = htons(port) },
				      .len = sizeof(out.v6) };

	if (ip->family == IP_V4) {
		out.v4.sin_family = AF_INET;
		out.len = sizeof(out.v4);
	}
	memcpy(ip->family == IP_V4 ? (void *)&out.v4.sin_addr : &out.v6.sin6_addr, ip->bytes,
	       ip_size(ip->family));
	return out;
}

uint16_t socket_address_port(const struct socket_address *endpoint)
{
	return ntohs(endpoint->v4.sin_port);
}

bool ip_of_socket(const struct sockaddr *address, struct ip *ip)
{
	const bool v4 = address->sa_family == AF_INET;

	if (!v4 && address->sa_family != AF_INET6)
		return false;
	*ip = (struct ip){ .family = v4 ? IP_V4 : IP_V6 };
	memcpy(ip->bytes,
	       (const char *)address + (v4 ? offsetof(struct sockaddr_in, sin_addr)
					   : offsetof(struct sockaddr_in6, sin6_addr)),
	       ip_size(ip->family));
	return true;
}
