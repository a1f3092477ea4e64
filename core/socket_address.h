/* Addresses as the socket calls take them. */
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include "core/address.h"

struct socket_address {
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	};
	socklen_t len;
};

struct socket_address socket_address_of(const struct ip *ip, uint16_t port);
uint16_t socket_address_port(const struct socket_address *endpoint);

/* False for any other family. */
bool ip_of_socket(const struct sockaddr *address, struct ip *ip);
