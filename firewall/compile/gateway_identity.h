/* What the rules know a gateway by. */
#pragma once

#include <sys/types.h>

#include "firewall/policy/policy.h"

#define GATEWAY_RESOLVERS_MAX 8

struct resolver_address {
	struct ip ip;
	uint16_t port;
};

/* What is fixed of a gateway for its whole run. */
struct gateway_identity {
	uid_t user; /* 0 if there is no gateway */
	struct ip listen;
	uint16_t ports[GATEWAY_SOCKETS]; /* where it really listens; 0 for one that it lacks */
	struct resolver_address resolvers[GATEWAY_RESOLVERS_MAX];
	size_t resolver_count; /* 0 in a simulation */
};
