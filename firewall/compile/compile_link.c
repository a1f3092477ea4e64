/* What a guest needs of its link to have an address and find its next hop, and no more. */
#include <string.h>

#include "core/bootp.h"
#include "core/ports.h"
#include "firewall/compile/classify.h"
#include "firewall/compile/compile_catch.h"
#include "firewall/compile/compiler.h"
#include "firewall/compile/learning.h"

enum {
	ARP_REQUEST = 1,
	ARP_REPLY = 2
};
enum {
	LISTENER_QUERY = 130,
	ROUTER_SOLICIT = 133,
	ROUTER_ADVERTISE = 134,
	NEIGHBOUR_SOLICIT = 135,
	NEIGHBOUR_ADVERTISE = 136
};

#define ETHERNET_ARP is(ARP_FORMAT, 0x00010800), is(ARP_LENGTHS, 0x0604)
/* These frames pass no rule of the policy, so they must be too few and too small to carry much. */
#define LINK_TRAFFIC_LIMIT unless(packet_rate(20, 200))
#define DISCOVERY_SIZE_MAX 48

static void add_address(struct set *set, const struct ip *ip)
{
	const struct value value = value_bytes(ip->bytes, sizeof(ip->bytes));

	for (size_t i = 0; i < set->count; i++) {
		if (memcmp(set->elements[i].key, ip->bytes, sizeof(ip->bytes)) == 0)
			return;
	}
	set_add(set, &value, NULL);
}

const struct set *own_addresses(const struct stack *s, const struct nic_spec *nic, size_t number,
				enum field field)
{
	struct set *own = NULL;

	if (nic_spec_learns_address(nic, s->family))
		return learning_addresses(s->table, number);
	for (size_t i = 0; i < nic->ips.count; i++) {
		if (nic->ips.items[i].family != s->family)
			continue;
		own = table_set(s->table,
				symbol("nic%zu_own%c%s", number, s->digit,
				       fields[field].text ? "" : "_raw"),
				SET_FIXED, key_of(field, FIELD_NONE, FIELD_NONE));
		add_address(own, &nic->ips.items[i]);
	}
	if (own && s->family == IP_V6 && nic->has_mac) {
		const struct ip link_local = ip_link_local_of(&nic->mac);

		add_address(own, &link_local);
	}
	return own;
}

struct term is_own_address(enum field field, const struct set *own)
{
	return field_in(key_is_raw(&own->key) ? field_raw(field) : field, own);
}

/* With no address known for the guest, it must at least not pose as one of these. */
static const struct set *infrastructure(const struct stack *s, enum field field)
{
	const struct prefixes *lists[] = { &s->policy->routers, &s->policy->resolvers,
					   &s->policy->dhcp_servers };
	struct set *set = table_set(s->table, symbol("infrastructure%c", s->digit), SET_FIXED,
				    key_of(field, FIELD_NONE, FIELD_NONE));
	scoped_prefixes struct prefixes all = { 0 };

	if (set->count)
		return set;
	for (size_t i = 0; i < ARRAY_LEN(lists); i++) {
		for (size_t k = 0; k < lists[i]->count; k++) {
			if (lists[i]->items[k].base.family == s->family)
				prefixes_add(&all, lists[i]->items[k]);
		}
	}
	prefixes_sort(&all);
	for (size_t i = 0; i < all.count; i++) {
		const struct ip *ip = &all.items[i].base;
		const struct value value = value_bytes(ip->bytes, sizeof(ip->bytes));

		set_add(set, &value, NULL);
	}
	return set;
}

static void add_pinhole_addresses(struct rules *wanted, const struct rules *rules)
{
	for (size_t i = 0; i < rules->count; i++) {
		const struct rule *rule = &rules->items[i];

		/* A pinhole for "any" address is no licence to scan the link. */
		if (rule->allow && rule->prefix.len)
			rules_add(wanted, &(struct rule){ .allow = true,
							  .prefix = rule->prefix,
							  .text = "" });
	}
}

/* Accepts a question about an address that the guest may talk to. */
static const struct chain *known_neighbours(const struct stack *s, enum field target)
{
	const struct symbol name = symbol("near%c", s->digit);
	struct chain *chain = table_chain(s->table, name);
	scoped_rules struct rules wanted = { 0 };

	if (chain->count)
		return chain;
	RULE(chain, LINK_TRAFFIC_LIMIT, REFUSE(LINK_TRAFFIC));
	RULE(chain, field_in(target, infrastructure(s, target)), ACCEPT);
	RULE(chain, field_in(target, s->neighbours), ACCEPT);
	add_pinhole_addresses(&wanted, &s->policy->egress);
	add_pinhole_addresses(&wanted, &s->policy->inbound);
	rules_index(&wanted);
	classify(s->table, chain,
		 &(struct classifier){ .name = name.text,
				       .family = s->family,
				       .address = target,
				       .allowed = ACCEPT },
		 &wanted);
	RULE(chain, REFUSE(ARP_FOR_OTHERS));
	return chain;
}

void compile_arp(const struct stack *s, const struct nic_spec *nic, size_t number,
		 struct chain *from, struct chain *to)
{
	const struct set *own = own_addresses(s, nic, number, ARP_SENDER);
	const struct key asker = key_of(ARP_SENDER_RAW, FIELD_NONE, FIELD_NONE);
	const struct set *askers = table_set(s->table, symbol("askers4"), SET_TRACKED, asker);
	struct chain *sound = table_chain(s->table, symbol("nic%zu_arp_sound", number));
	const struct term request = is(ARP_OPERATION, ARP_REQUEST);

	RULE(from, between(ARP_EXCESS, 0, UINT8_MAX), REFUSE(FORGED_ARP));
	RULE(from, ETHERNET_ARP, between(ARP_OPERATION, ARP_REQUEST, ARP_REPLY),
	     between(ARP_TARGET_RAW, 0, UINT32_MAX), go_to(sound));
	RULE(from, REFUSE(FORGED_ARP));
	if (nic->has_mac)
		RULE(sound, unless(is_mac(ARP_SENDER_MAC, &nic->mac)), REFUSE(FORGED_ARP));
	if (nic->ip_from_dhcp)
		RULE(sound, unless(learning_is_done(s->table, number)), REFUSE(NO_ADDRESS));
	/* A probe for its own address, as DHCP clients send: harmless, and not needed. */
	if (own)
		RULE(sound, request, is(ARP_SENDER, 0), is_own_address(ARP_TARGET, own),
		     REFUSE(ARP_ANNOUNCE));
	RULE(sound,
	     own ? unless(is_own_address(ARP_SENDER, own))
		 : field_in(ARP_SENDER_RAW, infrastructure(s, ARP_TARGET_RAW)),
	     REFUSE(FORGED_ARP));
	RULE(sound, is(ARP_OPERATION, ARP_REPLY), field_in(ARP_TARGET_RAW, askers),
	     LINK_TRAFFIC_LIMIT, REFUSE(LINK_TRAFFIC));
	RULE(sound, is(ARP_OPERATION, ARP_REPLY), field_in(ARP_TARGET_RAW, askers), ACCEPT);
	if (own)
		RULE(sound, is_own_address(ARP_TARGET, own), REFUSE(ARP_ANNOUNCE));
	RULE(sound, request, go_to(known_neighbours(s, ARP_TARGET_RAW)));
	RULE(sound, REFUSE(ARP_FOR_OTHERS));

	if (own)
		RULE(to, request, unless(is_own_address(ARP_TARGET, own)), REFUSE(IN_BROADCAST));
	RULE(to, ETHERNET_ARP, request, remember(asker, askers, FOR_AN_ANSWER), ACCEPT);
	RULE(to, ANY_GROUP_MAC, REFUSE(IN_BROADCAST));
	if (own)
		RULE(to, unless(is_own_address(ARP_TARGET, own)), REFUSE(IN_UNSOLICITED));
	RULE(to, ETHERNET_ARP, is(ARP_OPERATION, ARP_REPLY), ACCEPT);
	RULE(to, REFUSE(IN_UNSOLICITED));
}

/* As with its other ports, the run's own stands in for the usual one beyond the tap. */
static void steer_dhcp(const struct stack *s, struct chain *request, struct chain *to)
{
	const struct prefix gateway = prefix_single(&s->policy->gateway);
	const uint16_t own = s->gateway->ports[SOCKET_DHCP];

	RULE(request, IS_UDP, set_port(IPPROTO_UDP, TARGET_PORT, own), catch_mark(s->gateway));
	RULE(to, is_within(IP4_SOURCE, &gateway), IS_UDP, is(SOURCE_PORT, own),
	     set_port(IPPROTO_UDP, SOURCE_PORT, PORT_DHCP_SERVER));
}

void compile_dhcp(const struct stack *s, const struct nic_spec *nic, size_t number,
		  struct chain *from, struct chain *to)
{
	const struct prefixes *servers = &s->policy->dhcp_servers;
	const struct set *own = own_addresses(s, nic, number, IP4_SOURCE);
	const struct term whole = bits(0x3fff, is(IP4_FRAGMENT, 0));
	const struct term for_guest =
		nic->has_mac ? is_mac(DHCP_CLIENT, &nic->mac) : is(DHCP_COOKIE, BOOTP_COOKIE);

	if (servers->count) {
		struct chain *request = table_chain(s->table, symbol("nic%zu_dhcp", number));
		struct term answer = ACCEPT;

		if (nic->ip_from_dhcp)
			answer = go_to(learning_chain(s->table, number,
						      infrastructure(s, ARP_TARGET_RAW)));
		RULE(from, IS_UDP, is(SOURCE_PORT, PORT_DHCP_CLIENT),
		     is(TARGET_PORT, PORT_DHCP_SERVER), whole, is(DHCP_OPERATION, BOOTP_REQUEST),
		     is(DHCP_COOKIE, BOOTP_COOKIE), for_guest, go_to(request));
		/* A lease that is not known yet is renewed from its address, and so is learned. */
		if (nic->ip_from_dhcp)
			RULE(request, learning_is_done(s->table, number), unless(is(IP4_SOURCE, 0)),
			     unless(is_own_address(IP4_SOURCE, own)), REFUSE(FORGED_IP));
		else if (own)
			RULE(request, unless(is(IP4_SOURCE, 0)),
			     unless(is_own_address(IP4_SOURCE, own)), REFUSE(FORGED_IP));
		/* The whole link hears a request, so it must not become a channel. */
		RULE(request, unless(packet_rate(5, 20)), REFUSE(LINK_TRAFFIC));
		if (policy_leases(s->policy))
			steer_dhcp(s, request, to);
		RULE(request, is(IP4_TARGET, UINT32_MAX), ACCEPT);
		for (size_t i = 0; i < servers->count; i++) {
			RULE(request, is_within(IP4_TARGET, &servers->items[i]), ACCEPT);
			RULE(to, IS_UDP, is(SOURCE_PORT, PORT_DHCP_SERVER),
			     is(TARGET_PORT, PORT_DHCP_CLIENT),
			     is_within(IP4_SOURCE, &servers->items[i]), for_guest, answer);
		}
		RULE(request, REFUSE(DHCP_PORT));
	}
	RULE(from, IS_UDP, is(SOURCE_PORT, PORT_DHCP_CLIENT), REFUSE(DHCP_PORT));
	RULE(from, IS_UDP, between(TARGET_PORT, PORT_DHCP_SERVER, PORT_DHCP_CLIENT),
	     REFUSE(DHCP_PORT));
}

static void discovery_from_guest(const struct stack *s, const struct set *own,
				 const struct set *askers, struct chain *chain)
{
	const struct term solicit = is(ICMP_TYPE, NEIGHBOUR_SOLICIT);
	const struct term advertise = is(ICMP_TYPE, NEIGHBOUR_ADVERTISE);
	const struct set *others = infrastructure(s, ND_TARGET);
	struct chain *answer = table_chain(s->table, symbol("%s_answer", chain->name.text));

	RULE(chain, unless(is(IP6_HOPS, 255)), REFUSE(MALFORMED));
	RULE(chain, unless(between(IP6_LENGTH, 0, DISCOVERY_SIZE_MAX)), REFUSE(MALFORMED));
	RULE(chain, is(IP6_NEXT, IPPROTO_FRAGMENT), REFUSE(FRAGMENT));
	RULE(chain, solicit, is(IP6_SOURCE, 0), REFUSE(ARP_ANNOUNCE));
	RULE(chain, unless(is(IP6_SOURCE, 0)),
	     own ? unless(field_in(IP6_SOURCE_RAW, own)) : field_in(IP6_SOURCE_RAW, others),
	     REFUSE(FORGED_IP));
	/* Any other destination could be routed, and so carry data past the policy. */
	RULE(chain, is(ICMP_TYPE, ROUTER_SOLICIT), TO_LINK_GROUP, packet_rate(1, 10), ACCEPT);
	RULE(chain, solicit, TO_LINK_GROUP, go_to(known_neighbours(s, ND_TARGET)));
	for (size_t i = 0; i < s->policy->routers.count; i++) {
		if (s->policy->routers.items[i].base.family == IP_V6)
			RULE(chain, solicit, is_within(IP6_TARGET, &s->policy->routers.items[i]),
			     go_to(known_neighbours(s, ND_TARGET)));
	}
	RULE(chain, solicit, go_to(answer));
	RULE(chain, advertise, own ? field_in(ND_TARGET, own) : unless(field_in(ND_TARGET, others)),
	     go_to(answer));
	RULE(chain, advertise, REFUSE(FORGED_ARP));
	RULE(chain, REFUSE(LINK_TRAFFIC));
	RULE(answer, LINK_TRAFFIC_LIMIT, REFUSE(LINK_TRAFFIC));
	RULE(answer, field_in(IP6_TARGET_RAW, askers), ACCEPT);
	RULE(answer, ANY_GROUP_MAC, REFUSE(ARP_ANNOUNCE));
	RULE(answer, REFUSE(ARP_FOR_OTHERS));
}

void compile_discovery(const struct stack *s, const struct nic_spec *nic, size_t number,
		       struct chain *from, struct chain *to)
{
	const struct set *own = own_addresses(s, nic, number, ND_TARGET);
	const struct key asker = key_of(IP6_SOURCE_RAW, FIELD_NONE, FIELD_NONE);
	const struct set *askers = table_set(s->table, symbol("askers6"), SET_TRACKED, asker);
	const struct term on_link = is(IP6_HOPS, 255);
	struct chain *discovery = table_chain(s->table, symbol("nic%zu_discovery", number));
	struct chain *solicited = table_chain(s->table, symbol("nic%zu_solicited", number));

	discovery_from_guest(s, own, askers, discovery);
	RULE(from, s->is_icmp, between(ICMP_TYPE, ROUTER_SOLICIT, NEIGHBOUR_ADVERTISE),
	     go_to(discovery));

	/* In a rule that says ICMPv6, nft would list these keys by names that do not load. */
	RULE(to, s->is_icmp, is(ICMP_TYPE, NEIGHBOUR_SOLICIT), visit(solicited));
	if (own)
		RULE(solicited, unless(field_in(ND_TARGET, own)), REFUSE(IN_BROADCAST));
	RULE(solicited, on_link, remember(asker, askers, FOR_AN_ANSWER), ACCEPT);
	RULE(to, s->is_icmp, is(ICMP_TYPE, NEIGHBOUR_ADVERTISE), on_link, unless(ANY_GROUP_MAC),
	     ACCEPT);
	RULE(to, s->is_icmp, is(ICMP_TYPE, LISTENER_QUERY), is(IP6_HOPS, 1), ACCEPT);
	for (size_t i = 0; i < s->policy->routers.count; i++) {
		if (s->policy->routers.items[i].base.family == IP_V6)
			RULE(to, s->is_icmp, is(ICMP_TYPE, ROUTER_ADVERTISE), on_link,
			     is_within(IP6_SOURCE, &s->policy->routers.items[i]), ACCEPT);
	}
}
