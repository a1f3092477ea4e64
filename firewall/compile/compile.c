#include "firewall/compile/compile.h"

#include <linux/if_ether.h>

#include "core/json.h"
#include "core/ports.h"
#include "core/text.h"
#include "firewall/compile/compile_catch.h"
#include "firewall/compile/compiler.h"
#include "firewall/compile/learning.h"

static void declare_counter(struct table *table, const char *counter, bool inbound, bool allow,
			    json_t *details)
{
	json_t *entry = json_build("{ss ss}", "direction", inbound ? "to_guest" : "from_guest",
				   "action", allow ? "allow" : "deny");

	json_merge(entry, details);
	json_put(table->counters, counter, entry);
}

void declare_rule_counters(struct table *table, const struct rules *rules, bool inbound)
{
	for (size_t i = 0; i < rules->count; i++) {
		const struct rule *rule = &rules->items[i];

		if (json_object_get(table->counters, rule->counter))
			continue;
		declare_counter(table, rule->counter, inbound, rule->allow,
				rule->line ? json_build("{ss si ss?}", "rule", rule->text, "line",
							(int)rule->line, "label", rule->label)
					   : json_build("{ss ss}", "rule", "built-in", "label",
							rule->label));
	}
}

static void declare_counters(struct table *table, const struct policy *policy)
{
	scoped_free char *mode = text_format("mode = %s", policy_mode_name(policy->mode));

	declare_rule_counters(table, &policy->egress, false);
	declare_counter(table, symbol("mode_%s", policy_mode_name(policy->mode)).text, false,
			policy->mode == MODE_INTERNET,
			json_build("{ss sn}", "rule", mode, "label"));
	if (policy_is_transparent(policy))
		declare_counter(
			table, CAUGHT_COUNTER, false, true,
			json_build("{ss sn}", "rule", policy_catch_reason(policy), "label"));
	declare_rule_counters(table, &policy->inbound, true);
	for (size_t reason = 0; reason < REASONS; reason++)
		declare_counter(table, count_reason((enum reason)reason).name.text,
				reason >= IN_NO_LEASE, false,
				json_build("{ss}", "reason", reason_name((enum reason)reason)));
}

static struct stack stack_for(struct table *table, const struct policy *policy,
			      enum ip_family family)
{
	const bool v4 = family == IP_V4;

	return (struct stack){
		.table = table,
		.policy = policy,
		.family = family,
		.digit = v4 ? '4' : '6',
		.source = v4 ? IP4_SOURCE : IP6_SOURCE,
		.target = v4 ? IP4_TARGET : IP6_TARGET,
		.raw_source = v4 ? IP4_SOURCE_RAW : IP6_SOURCE_RAW,
		.raw_target = v4 ? IP4_TARGET_RAW : IP6_TARGET_RAW,
		.is_icmp = is(META_PROTOCOL, protocol_number(PROTOCOL_ICMP, family)),
	};
}

/* A header that is too short would make the rules on it fail, and a failed denial lets through. */
static void check_headers4(struct chain *chain)
{
	RULE(chain, unless(is(IP4_HEAD, 0x45)), REFUSE(SOURCE_ROUTE));
	RULE(chain, IS_TCP, bits(0x3fff, is(IP4_FRAGMENT, 0x2000)), between(IP4_LENGTH, 0, 39),
	     REFUSE(FRAGMENT));
	RULE(chain, bits(0x3fff, is(IP4_FRAGMENT, 0x2000)), between(IP4_LENGTH, 0, 27),
	     REFUSE(FRAGMENT));
	/* Such a fragment would overwrite the TCP header that was judged. */
	RULE(chain, IS_TCP, bits(0x1fff, between(IP4_FRAGMENT, 1, 2)), REFUSE(FRAGMENT));
	RULE(chain, IS_TCP, bits(0x1fff, is(IP4_FRAGMENT, 0)), between(IP4_LENGTH, 0, 39),
	     REFUSE(MALFORMED));
	RULE(chain, bits(0x1fff, is(IP4_FRAGMENT, 0)), between(IP4_LENGTH, 0, 27),
	     REFUSE(MALFORMED));
}

static void check_headers6(struct chain *chain)
{
	static const uint8_t extensions[] = { IPPROTO_HOPOPTS, IPPROTO_ROUTING, IPPROTO_DSTOPTS };
	const struct term fragment = is(IP6_NEXT, IPPROTO_FRAGMENT);
	const struct term first = bits(0xfff8, is(IP6_FRAGMENT, 0));

	/* Options can carry a route or another source address, and the guest needs none. */
	for (size_t i = 0; i < ARRAY_LEN(extensions); i++) {
		RULE(chain, is(IP6_NEXT, extensions[i]), REFUSE(SOURCE_ROUTE));
		RULE(chain, fragment, is(IP6_FRAGMENT_NEXT, extensions[i]), REFUSE(FRAGMENT));
	}
	RULE(chain, fragment, is(IP6_FRAGMENT_NEXT, IPPROTO_FRAGMENT), REFUSE(FRAGMENT));
	RULE(chain, IS_TCP, fragment, first, between(IP6_LENGTH, 0, 27), REFUSE(FRAGMENT));
	RULE(chain, fragment, first, between(IP6_LENGTH, 0, 15), REFUSE(FRAGMENT));
	RULE(chain, IS_TCP, fragment, bits(0xfff8, between(IP6_FRAGMENT, 8, 16)), REFUSE(FRAGMENT));
	RULE(chain, IS_TCP, unless(fragment), between(IP6_LENGTH, 0, 19), REFUSE(MALFORMED));
	RULE(chain, between(IP6_LENGTH, 0, 7), REFUSE(MALFORMED));
}

static void refuse_server_roles(const struct stack *stack, struct chain *chain)
{
	const bool v4 = stack->family == IP_V4;

	RULE(chain, stack->is_icmp, is(ICMP_TYPE, v4 ? 9 : 134), REFUSE(ROUTER_ADVERT));
	RULE(chain, stack->is_icmp, is(ICMP_TYPE, v4 ? 5 : 137),
	     REFUSE(ROUTER_ADVERT)); /* a redirect */
	RULE(chain, IS_UDP, is(SOURCE_PORT, v4 ? PORT_DHCP_SERVER : PORT_DHCP6_SERVER),
	     REFUSE(DHCP_OFFER));
}

/* Multicast listener reports, without which a snooping bridge keeps neighbour discovery away. */
static void allow_listener_reports(struct chain *from_guest, const struct stack *stack)
{
	static const struct prefix link_local = { { IP_V6, { 0xfe, 0x80 } }, 10 };
	static const uint8_t types[] = { 131, 132, 143 };
	struct chain *reports = table_chain(stack->table, symbol("listener_reports"));

	if (!reports->count) {
		RULE(reports, unless(is(IP6_SOURCE, 0)), unless(is_within(IP6_SOURCE, &link_local)),
		     REFUSE(FORGED_IP));
		RULE(reports, between(IP6_LENGTH, 0, 256), packet_rate(10, 20), ACCEPT);
		RULE(reports, REFUSE(LINK_TRAFFIC));
	}
	for (size_t i = 0; i < ARRAY_LEN(types); i++)
		RULE(from_guest, is(IP6_NEXT, IPPROTO_HOPOPTS),
		     is(IP6_FRAGMENT_NEXT, IPPROTO_ICMPV6), stack->is_icmp, is(ICMP_TYPE, types[i]),
		     is(IP6_HOPS, 1), TO_LINK_GROUP, go_to(reports));
}

static void compile_ip(const struct stack *stack, const struct nic_spec *nic, size_t number,
		       struct chain *from, struct chain *to)
{
	const bool v4 = stack->family == IP_V4;
	const struct set *own = own_addresses(stack, nic, number, stack->source);
	struct chain *sender =
		table_chain(stack->table, symbol("nic%zu_sender%c", number, stack->digit));
	struct chain *receiver =
		table_chain(stack->table, symbol("nic%zu_receiver%c", number, stack->digit));
	struct chain *later_from =
		table_chain(stack->table, symbol("nic%zu_later_from%c", number, stack->digit));
	struct chain *later_to =
		table_chain(stack->table, symbol("nic%zu_later_to%c", number, stack->digit));

	if (nic_spec_learns_address(nic, stack->family))
		RULE(sender, unless(learning_is_done(stack->table, number)), REFUSE(NO_ADDRESS));
	if (own)
		RULE(sender, unless(is_own_address(stack->source, own)), REFUSE(FORGED_IP));
	RULE(sender, ANY_GROUP_MAC, REFUSE(BROADCAST_MAC));
	RULE(receiver, ANY_GROUP_MAC, REFUSE(IN_BROADCAST));
	if (own)
		RULE(receiver, unless(is_own_address(stack->target, own)), REFUSE(IN_UNSOLICITED));
	RULE(later_from, visit(sender));
	RULE(later_from, go_to(stack->later_from_guest));
	RULE(later_to, visit(receiver));
	RULE(later_to, go_to(stack->later_to_guest));

	if (!v4)
		allow_listener_reports(from, stack);
	(v4 ? check_headers4 : check_headers6)(from);
	/* From here on, what reads as ports really is ports. */
	rule_for_later_fragment(stack, from, go_to(later_from));
	rule_for_later_fragment(stack, to, go_to(later_to));
	refuse_server_roles(stack, from);
	(v4 ? compile_dhcp : compile_discovery)(stack, nic, number, from, to);
	RULE(from, visit(sender));
	RULE(from, go_to(stack->from_guest));
	RULE(to, visit(receiver));
	RULE(to, go_to(stack->to_guest));
}

/* Both the frame and the kernel must say so, since later rules rely on the kernel's view. */
#define OF_TYPE(type) is(ETHER_TYPE, type), is(META_ETHERTYPE, type)

static void branch_to_ip(const struct stack *stack, const struct nic_spec *nic, size_t number,
			 struct chain *from, struct chain *to)
{
	const uint16_t type = stack->family == IP_V4 ? ETH_P_IP : ETH_P_IPV6;
	/* The kernel gives a protocol only for a header whose version and lengths are sound. */
	const struct term sound = between(META_PROTOCOL, 0, UINT8_MAX);
	struct chain *ip_from =
		table_chain(stack->table, symbol("nic%zu_from%c", number, stack->digit));
	struct chain *ip_to =
		table_chain(stack->table, symbol("nic%zu_to%c", number, stack->digit));

	compile_ip(stack, nic, number, ip_from, ip_to);
	RULE(from, OF_TYPE(type), sound, go_to(ip_from));
	RULE(from, is(ETHER_TYPE, type), REFUSE(MALFORMED));
	RULE(to, OF_TYPE(type), sound, go_to(ip_to));
}

static void require_recording(const struct table *table, const struct guest *guest,
			      struct chain *from, struct chain *to)
{
	const struct set *lease = table_find_set(table, LEASE_SET);

	/* By index, so that a tap that is made again has no lease until the ring is on it. */
	RULE(from, unless(field_in(META_IIF, lease)), REFUSE(NO_LEASE));
	RULE(to, unless(field_in(META_OIF, lease)), REFUSE(IN_NO_LEASE));
	if (!guest->egress_link)
		return;
	RULE(from, unless(is(META_PRIORITY, RECORDED_PRIORITY)), REFUSE(UNRECORDED));
	RULE(from, CLEAR_PRIORITY);
}

static void compile_nic(const struct stack stacks[IP_FAMILIES], const struct nic_spec *nic,
			size_t number, struct chain *from, struct chain *to)
{
	static const uint16_t vlan_types[] = { ETH_P_8021Q, ETH_P_8021AD, ETH_P_QINQ1, ETH_P_QINQ2,
					       ETH_P_QINQ3 };
	struct table *table = stacks->table;
	struct chain *arp_from = table_chain(table, symbol("nic%zu_arp_from", number));
	struct chain *arp_to = table_chain(table, symbol("nic%zu_arp_to", number));

	if (nic->has_mac) {
		RULE(from, unless(is_mac(ETHER_SOURCE, &nic->mac)), REFUSE(FORGED_MAC));
		RULE(to, unless(ANY_GROUP_MAC), unless(is_mac(ETHER_TARGET, &nic->mac)),
		     REFUSE(IN_UNSOLICITED));
	}
	branch_to_ip(&stacks[IP_V4], nic, number, from, to);
	if (stacks->policy->ipv6)
		branch_to_ip(&stacks[IP_V6], nic, number, from, to);
	else
		RULE(from, is(ETHER_TYPE, ETH_P_IPV6), REFUSE(IPV6_OFF));
	compile_arp(&stacks[IP_V4], nic, number, arp_from, arp_to);
	RULE(from, OF_TYPE(ETH_P_ARP), go_to(arp_from));
	RULE(to, OF_TYPE(ETH_P_ARP), go_to(arp_to));
	for (size_t i = 0; i < ARRAY_LEN(vlan_types); i++)
		RULE(from, is(ETHER_TYPE, vlan_types[i]), REFUSE(VLAN_TAG));
	RULE(from, REFUSE(OTHER_ETHERTYPE));
	RULE(to, ANY_GROUP_MAC, REFUSE(IN_BROADCAST));
	RULE(to, REFUSE(IN_UNSOLICITED));
}

static struct chain *add_hook(struct table *table, struct symbol name, enum chain_hook hook,
			      const char *device)
{
	struct chain *chain = table_chain(table, name);

	chain->hook = hook;
	if (*device)
		names_add(&chain->devices, device);
	return chain;
}

static void hook_nic(struct table *table, const struct guest *guest, size_t number,
		     const struct chain *rules, enum chain_hook hook, bool last)
{
	const struct guest_nic *nic = &guest->nics[number];

	if (nic->released || (!guest->hooks_by_name && !nic->index))
		return;
	/* An older kernel ties the chain to one link, so the next link needs a new name. */
	struct chain *chain = add_hook(
		table, symbol("%s_hook%d", rules->name.text, guest->hooks_by_name ? 0 : nic->index),
		hook, nic->spec.name);

	chain->drops = true;
	chain->last = last;
	RULE(chain, go_to(rules));
}

/* The last of all chains, since a frame that comes back from that link passes none of them. */
static void send_by_egress_link(struct table *table, const struct guest *guest, size_t number)
{
	struct chain *chain = table_chain(table, symbol("nic%zu_record", number));

	RULE(chain, forward_to(guest->egress_link));
	hook_nic(table, guest, number, chain, HOOK_EGRESS, true);
}

void guest_reserve(struct guest *guest, const char *prefix)
{
	if (guest->reserved_count < RESERVED_MAX &&
	    text_put(guest->reserved[guest->reserved_count], INTERFACE_NAME_SIZE, "%s", prefix))
		guest->reserved_count++;
}

/* A hook cannot take a pattern, so it names every number that a NIC can have. */
static void hook_reserved(struct table *table, const struct guest *guest, enum chain_hook hook)
{
	const bool from_guest = hook == HOOK_INGRESS;
	const struct set *lease = table_find_set(table, LEASE_SET);
	scoped_names struct names spare = { 0 };
	char name[INTERFACE_NAME_SIZE];

	for (size_t i = 0; guest->hooks_by_name && i < guest->reserved_count * SPEC_NICS_MAX; i++) {
		bool taken = !TEXT_PUT(name, "%s%zu", guest->reserved[i / SPEC_NICS_MAX],
				       i % SPEC_NICS_MAX);

		for (size_t k = 0; k < guest->nic_count; k++)
			taken |= text_equal(guest->nics[k].spec.name, name);
		if (!taken)
			names_add(&spare, name);
	}
	if (!spare.count)
		return;
	struct chain *chain =
		add_hook(table, symbol("spare_%s", from_guest ? "from" : "to"), hook, "");

	chain->devices = spare;
	chain->drops = true;
	spare = (struct names){ 0 };
	RULE(chain, unless(field_in(from_guest ? META_IIF : META_OIF, lease)),
	     REFUSE(from_guest ? NO_LEASE : IN_NO_LEASE));
}

static void compile_guard(struct table *table, const struct guest *guest)
{
	struct set *hooked = table_set(table, symbol("hooked"), SET_FIXED,
				       key_of(META_IIF, FIELD_NONE, FIELD_NONE));
	struct chain *early = add_hook(table, symbol("from_guest"), HOOK_PREROUTING, "");
	/* A bridge hands link-local frames to the host without passing prerouting. */
	struct chain *local = add_hook(table, symbol("from_guest_to_host"), HOOK_INPUT, "");
	struct chain *late = add_hook(table, symbol("to_guest"), HOOK_POSTROUTING, "");

	for (size_t i = 0; i < guest->nic_count + guest->reserved_count; i++) {
		const bool prefix = i >= guest->nic_count;
		const char *name =
			prefix ? guest->reserved[i - guest->nic_count] : guest->nics[i].spec.name;

		if (!prefix && guest->nics[i].released)
			continue;
		if (!prefix && guest->nics[i].index) {
			const struct value index =
				value_number(META_IIF, (uint64_t)guest->nics[i].index);

			set_add(hooked, &index, NULL);
		}
		RULE(early, has_name(META_IIFNAME, name, prefix),
		     unless(field_in(META_IIF, hooked)), DROP);
		RULE(local, has_name(META_IIFNAME, name, prefix),
		     unless(field_in(META_IIF, hooked)), DROP);
		RULE(late, has_name(META_OIFNAME, name, prefix), unless(field_in(META_OIF, hooked)),
		     DROP);
	}
}

static int check_size(const struct table *table, struct err *e)
{
	size_t elements = 0;

	for (size_t i = 0; i < table->set_count; i++)
		elements += table->sets[i]->count;
	if (elements > RULESET_ELEMENTS_MAX)
		return err_usage(e,
				 "the policy needs %zu set elements, and the limit is %d; use "
				 "fewer port ranges",
				 elements, RULESET_ELEMENTS_MAX);
	return 0;
}

static struct table *add_table(struct ruleset *ruleset, enum table_family family,
			       const struct guest *guest)
{
	struct table *table = &ruleset->tables[ruleset->count++];

	table_init(table, family, &guest->table);
	table->generation = guest->generation;
	return table;
}

/* A swap cannot add or remove a table, so which there are does not depend on the policy. */
static void compile_other_families(struct ruleset *ruleset, const struct policy *policy,
				   const struct guest *guest)
{
	const struct gateway_identity *gateway = &guest->gateway;
	const bool marks = gateway->user && catch_is_needed(policy);

	if (!guest->hooks_by_name || gateway->ports[SOCKET_CAUGHT] || gateway->ports[SOCKET_DHCP]) {
		struct table *bridge = add_table(ruleset, FAMILY_BRIDGE, guest);

		if (!guest->hooks_by_name)
			compile_guard(bridge, guest);
		if (marks)
			compile_catch_bridge(bridge, gateway);
	}
	if (guest->hooks_by_name && !gateway->user)
		return;
	struct table *inet = add_table(ruleset, FAMILY_INET, guest);

	if (!guest->hooks_by_name)
		compile_guard(inet, guest);
	if (gateway->user)
		compile_gateway(inet, policy, gateway);
	if (marks)
		compile_catch_inet(inet, policy, gateway);
}

int compile_check_nic(const struct policy *policy, const struct nic_spec *nic, struct err *e)
{
	if (nic->ip_from_dhcp && policy_leases(policy))
		return err_usage(
			e,
			"%s has ip = dhcp, but the gateway is its DHCP server; give it the "
			"address to lease with ip = ADDRESS, or name another server with "
			"dhcp = ADDRESS in [egress]",
			nic->name);
	if (nic->ip_from_dhcp && !policy->dhcp_servers.count)
		return err_usage(e,
				 "%s has ip = dhcp, but the policy names no server to learn the "
				 "address from; add dhcp = ADDRESS to its [egress] section",
				 nic->name);
	return 0;
}

int compile_guest(struct ruleset *ruleset, const struct policy *policy, const struct guest *guest,
		  struct err *e)
{
	struct table *table = &ruleset->tables[FAMILY_NETDEV];
	struct stack stacks[IP_FAMILIES] = { stack_for(table, policy, IP_V4),
					     stack_for(table, policy, IP_V6) };

	for (size_t i = 0; i < guest->nic_count; i++) {
		if (compile_check_nic(policy, &guest->nics[i].spec, e) < 0)
			return -1;
	}
	ruleset->count = 0;
	add_table(ruleset, FAMILY_NETDEV, guest);
	table->quota = policy->upload_quota;
	table_set(table, symbol(LEASE_SET), SET_LEASE, key_of(META_IIF, FIELD_NONE, FIELD_NONE));
	declare_counters(table, policy);
	stacks[policy->gateway.family].gateway =
		policy_has_gateway(policy) ? &guest->gateway : NULL;
	compile_flows(&stacks[IP_V4]);
	if (policy->ipv6)
		compile_flows(&stacks[IP_V6]);
	for (size_t i = 0; i < guest->nic_count; i++) {
		struct chain *from = table_chain(table, symbol("nic%zu_from", i));
		struct chain *to = table_chain(table, symbol("nic%zu_to", i));

		require_recording(table, guest, from, to);
		compile_nic(stacks, &guest->nics[i].spec, i, from, to);
		hook_nic(table, guest, i, from, HOOK_INGRESS, false);
		hook_nic(table, guest, i, to, HOOK_EGRESS, false);
		if (guest->egress_link)
			send_by_egress_link(table, guest, i);
	}
	hook_reserved(table, guest, HOOK_INGRESS);
	hook_reserved(table, guest, HOOK_EGRESS);
	compile_other_families(ruleset, policy, guest);
	return check_size(table, e);
}

void compile_closed(struct ruleset *ruleset, const struct table_name *name, const char *link,
		    int index)
{
	struct table *table = &ruleset->tables[FAMILY_NETDEV];

	ruleset->count = 1;
	table_init(table, FAMILY_NETDEV, name);
	RULE(add_hook(table, symbol("from_guest"), HOOK_INGRESS, link),
	     is(META_IIF, (uint64_t)index), DROP);
	RULE(add_hook(table, symbol("to_guest"), HOOK_EGRESS, link), is(META_OIF, (uint64_t)index),
	     DROP);
}

void ruleset_free(struct ruleset *ruleset)
{
	for (size_t i = 0; i < ruleset->count; i++)
		table_free(&ruleset->tables[i]);
	ruleset->count = 0;
}
