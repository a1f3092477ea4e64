#include "firewall/compile/compile_gateway.h"

#include <netinet/in.h>

#include <linux/netfilter.h>

#include "core/ports.h"
#include "firewall/compile/compiler.h"

/* Longer than any question waits for its answer. */
#define FOR_A_QUESTION 120

static enum field source_of(enum ip_family family)
{
	return family == IP_V4 ? IP4_SOURCE : IP6_SOURCE;
}

static enum field target_of(enum ip_family family)
{
	return family == IP_V4 ? IP4_TARGET : IP6_TARGET;
}

static struct term is_address(enum field field, const struct ip *ip)
{
	return is_value(field, value_bytes(ip->bytes, sizeof(ip->bytes)));
}

static void allow_answers(struct table *table, struct chain *sent, const struct gateway_identity *g)
{
	const enum field source = source_of(g->listen.family);
	const enum field target = target_of(g->listen.family);
	const struct key asker = key_of(source, FIELD_NONE, FIELD_NONE);
	const struct set *askers = table_set(table, symbol("gateway_askers"), SET_TRACKED, asker);
	struct chain *input = table_chain(table, symbol("gateway_input"));

	input->hook = HOOK_INPUT;
	for (enum gateway_socket socket = 0; socket < GATEWAY_SOCKETS; socket++) {
		const uint16_t port = g->ports[socket];

		if (!port)
			continue;
		if (socket == SOCKET_DHCP) {
			/* No router passes a broadcast on. */
			RULE(sent, is(IP4_TARGET, UINT32_MAX), IS_UDP, is(SOURCE_PORT, port),
			     is(TARGET_PORT, PORT_DHCP_CLIENT), ACCEPT);
			/* A guest that renews its lease may ask by broadcast, and is answered
			 * directly. */
			RULE(input, unless(is(source, 0)), IS_UDP, is(TARGET_PORT, port),
			     is(META_PRIORITY, g->user), remember(asker, askers, FOR_A_QUESTION));
			RULE(sent, IS_UDP, is(SOURCE_PORT, port), field_in(target, askers), ACCEPT);
		} else if (gateway_socket_is_stream(socket)) {
			RULE(sent, is_address(source, &g->listen), IS_TCP, is(SOURCE_PORT, port),
			     unless(OPENING), ACCEPT);
		} else {
			RULE(input, is_address(target, &g->listen), IS_UDP, is(TARGET_PORT, port),
			     remember(asker, askers, FOR_A_QUESTION));
			RULE(sent, is_address(source, &g->listen), IS_UDP, is(SOURCE_PORT, port),
			     field_in(target, askers), ACCEPT);
		}
	}
}

const struct chain *compile_gateway_lookups(struct table *table, const struct policy *policy,
					    enum ip_family family, enum classify_scope scope)
{
	if (policy->mode != MODE_CONTROLLED || policy->gateway_settings.parent.port ||
	    (family == IP_V6 && !policy->ipv6))
		return NULL;
	const struct symbol name = symbol("gateway_to%c", family == IP_V4 ? '4' : '6');
	struct chain *judge = table_chain(table, name);

	if (policy->gateway.family == family)
		RULE(judge, is_address(target_of(family), &policy->gateway), DROP);
	classify(table, judge,
		 &(struct classifier){ .name = name.text,
				       .family = family,
				       .address = target_of(family),
				       .port = TARGET_PORT,
				       .allowed = ACCEPT,
				       .scope = scope,
				       .host_revision = policy->host_revision },
		 &policy->egress);
	RULE(judge, ACCEPT);
	return judge;
}

static void allow_requests(struct table *table, struct chain *sent, const struct policy *policy,
			   enum ip_family family)
{
	const struct gateway_settings *settings = &policy->gateway_settings;
	const struct chain *judge = compile_gateway_lookups(table, policy, family, CLASSIFY_ALL);

	for (size_t i = 0; judge && i < settings->port_count; i++)
		RULE(sent, IS_TCP, is(TARGET_PORT, settings->ports[i]), go_to(judge));
	for (size_t i = 0; judge && i < settings->listed_port_count; i++)
		RULE(sent, IS_TCP, is(TARGET_PORT, settings->listed_ports[i]), go_to(judge));
	if (policy->mode == MODE_CONTROLLED && settings->parent.port &&
	    settings->parent.address.family == family)
		RULE(sent, is_address(target_of(family), &settings->parent.address), IS_TCP,
		     is(TARGET_PORT, settings->parent.port), ACCEPT);
}

static void compile_family(struct table *table, struct chain *sent, const struct policy *policy,
			   const struct gateway_identity *g, enum ip_family family)
{
	/* Options can carry a route to another address than the one that is judged. */
	if (family == IP_V4)
		RULE(sent, unless(is(IP4_HEAD, 0x45)), DROP);
	else
		RULE(sent, unless(is(IP6_NEXT, IPPROTO_TCP)), unless(is(IP6_NEXT, IPPROTO_UDP)),
		     DROP);
	/* So that a server hears of a connection that a reload has cut. */
	if (g->resolver_count)
		RULE(sent, IS_TCP, bits(TCP_RST, is(TCP_FLAGS, TCP_RST)), ACCEPT);
	if (g->listen.family == family)
		allow_answers(table, sent, g);
	for (size_t i = 0; i < g->resolver_count && policy->mode == MODE_CONTROLLED; i++) {
		if (g->resolvers[i].ip.family == family)
			RULE(sent, is_address(target_of(family), &g->resolvers[i].ip),
			     is(TARGET_PORT, g->resolvers[i].port), ACCEPT);
	}
	allow_requests(table, sent, policy, family);
	RULE(sent, DROP);
}

bool gateway_needs_socket(const struct policy *policy, enum gateway_socket socket)
{
	if (socket == SOCKET_CAUGHT)
		return policy_is_transparent(policy);
	if (socket == SOCKET_DHCP)
		return policy_leases(policy);
	return socket != SOCKET_NTP || policy->mode == MODE_SIMULATED;
}

void compile_gateway(struct table *table, const struct policy *policy,
		     const struct gateway_identity *gateway)
{
	struct chain *output = table_chain(table, symbol("gateway_output"));
	struct chain *sent4 = table_chain(table, symbol("gateway_sent4"));
	struct chain *sent6 = table_chain(table, symbol("gateway_sent6"));
	const struct term is_gateway = is(META_SOCKET_USER, gateway->user);

	output->hook = HOOK_OUTPUT;
	RULE(output, is_gateway, is(META_FAMILY, NFPROTO_IPV4), go_to(sent4));
	RULE(output, is_gateway, go_to(sent6));
	compile_family(table, sent4, policy, gateway, IP_V4);
	compile_family(table, sent6, policy, gateway, IP_V6);
}
