#include "firewall/compile/compile_catch.h"

#include <netinet/in.h>

#include <linux/netfilter.h>

#include "core/ports.h"
#include "firewall/compile/compiler.h"

#define ICMP_ECHO_REQUEST 8
#define IS_ICMP is(META_PROTOCOL, IPPROTO_ICMP)
/* Proxmox puts a bridge of its own between a tap and the real one, and joins them by this link. */
#define PROXMOX_LINK_PREFIX "fwln"

bool catch_is_needed(const struct policy *policy)
{
	return policy_is_transparent(policy) || policy_leases(policy);
}

static struct term is_for(const struct ip *address)
{
	return is_value(IP4_TARGET, value_bytes(address->bytes, sizeof(address->bytes)));
}

void catch_add_tests(const struct policy *policy, struct chain *chain, const struct chain *taken)
{
	RULE(chain, IS_TCP, unless(is(TARGET_PORT, PORT_LLMNR)), go_to(taken));
	RULE(chain, IS_TCP, unless(is_for(&policy->gateway)), go_to(taken));
	if (policy->mode != MODE_SIMULATED)
		return;
	RULE(chain, IS_UDP, is(TARGET_PORT, PORT_DNS), go_to(taken));
	RULE(chain, IS_UDP, is(TARGET_PORT, PORT_NTP), go_to(taken));
	RULE(chain, IS_ICMP, go_to(taken));
}

/* No other run has the gateway's user, so its number serves. */
struct term catch_mark(const struct gateway_identity *gateway)
{
	return set_meta(META_MARK, gateway->user);
}

/* With br_netfilter, the mark has become the priority by now. */
void compile_catch_bridge(struct table *table, const struct gateway_identity *g)
{
	struct chain *forward = table_chain(table, symbol("caught_forward"));

	forward->hook = HOOK_FORWARD;
	RULE(forward, is(META_MARK, g->user), has_name(META_OIFNAME, PROXMOX_LINK_PREFIX, true),
	     ACCEPT);
	RULE(forward, is(META_MARK, g->user), DROP);
	RULE(forward, is(META_PRIORITY, g->user), DROP);
}

struct catch_chains {
	const struct gateway_identity *gateway;
	struct chain *nat;
	struct chain *check;
};

/* With a port of 0, any. */
static void redirect(const struct catch_chains *c, struct term protocol, uint16_t port,
		     enum gateway_socket socket)
{
	const struct gateway_identity *g = c->gateway;
	const struct term to = dnat_to(&g->listen, g->ports[socket]);

	if (port)
		RULE(c->nat, is(META_PRIORITY, g->user), protocol, is(TARGET_PORT, port), to);
	else
		RULE(c->nat, is(META_PRIORITY, g->user), protocol, to);
	RULE(c->check, is_for(&g->listen), protocol, is(TARGET_PORT, g->ports[socket]), ACCEPT);
}

static void add_redirects(struct table *table, const struct policy *policy,
			  const struct gateway_identity *g, struct chain *check)
{
	const struct catch_chains c = { g, table_chain(table, symbol("caught_nat")), check };

	c.nat->hook = HOOK_PREROUTING;
	c.nat->translates = true;
	if (policy->mode == MODE_SIMULATED) {
		redirect(&c, IS_UDP, PORT_DNS, SOCKET_DNS_UDP);
		redirect(&c, IS_TCP, PORT_DNS, SOCKET_DNS_TCP);
		redirect(&c, IS_UDP, PORT_NTP, SOCKET_NTP);
		/* The host's kernel answers a ping. */
		RULE(c.nat, is(META_PRIORITY, g->user), IS_ICMP, dnat_to(&g->listen, 0));
		RULE(check, is_for(&g->listen), IS_ICMP, is(ICMP_TYPE, ICMP_ECHO_REQUEST), ACCEPT);
	}
	redirect(&c, IS_TCP, 0, SOCKET_CAUGHT);
}

/* Its socket is on every address, since it must get broadcasts. */
static void admit_dhcp(struct table *table, const struct gateway_identity *g, struct chain *check)
{
	const struct term is_for_server = is(TARGET_PORT, g->ports[SOCKET_DHCP]);
	struct chain *input = table_chain(table, symbol("caught_input"));

	RULE(check, is(IP4_TARGET, UINT32_MAX), IS_UDP, is_for_server, ACCEPT);
	RULE(check, is_for(&g->listen), IS_UDP, is_for_server, ACCEPT);
	input->hook = HOOK_INPUT;
	RULE(input, is(META_FAMILY, NFPROTO_IPV4), IS_UDP, is_for_server,
	     unless(is(META_PRIORITY, g->user)), DROP);
}

void compile_catch_inet(struct table *table, const struct policy *policy,
			const struct gateway_identity *g)
{
	struct chain *first = table_chain(table, symbol("caught_first"));
	struct chain *last = table_chain(table, symbol("caught_last"));
	struct chain *check = table_chain(table, symbol("caught_check"));

	first->hook = last->hook = HOOK_PREROUTING;
	last->last = true;
	RULE(first, is(META_MARK, g->user), set_meta(META_PRIORITY, g->user),
	     set_meta(META_MARK, 0));
	RULE(last, is(META_PRIORITY, g->user), go_to(check));
	if (policy_is_transparent(policy))
		add_redirects(table, policy, g, check);
	if (policy_leases(policy))
		admit_dhcp(table, g, check);
	RULE(check, DROP);
}
