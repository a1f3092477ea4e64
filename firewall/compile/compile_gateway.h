/*
 * The rules that hold a gateway to its policy, should a guest take it over. They know its sockets
 * by its user, and let it do just what an honest one does:
 *
 *   answer whoever has asked it, from its own ports
 *   ask its upstream resolvers
 *   open TCP connections to the policy's ports, at addresses that the policy does not deny,
 *   or with parent_proxy only to that
 *
 * They know nothing of names, so the lists and the caps still rest on the gateway.
 */
#pragma once

#include "firewall/compile/classify.h"
#include "firewall/compile/gateway_identity.h"

bool gateway_needs_socket(const struct policy *policy, enum gateway_socket socket);

static inline bool gateway_socket_is_stream(enum gateway_socket socket)
{
	return socket == SOCKET_DNS_TCP || socket == SOCKET_PROXY || socket == SOCKET_CAUGHT;
}

/* Adds its chains to an inet table. */
void compile_gateway(struct table *table, const struct policy *policy,
		     const struct gateway_identity *gateway);

/* Adds only the chain that puts its connections to the policy. NULL if it may open none. */
const struct chain *compile_gateway_lookups(struct table *table, const struct policy *policy,
					    enum ip_family family, enum classify_scope scope);
