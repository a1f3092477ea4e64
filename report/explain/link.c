/* A guest with no address or no router does nothing, and that must not read as doing no harm. */
#include <inttypes.h>

#include "core/json.h"
#include "core/text.h"
#include "evidence/input_reader.h"
#include "report/collect/link_watch.h"
#include "report/explain/explain.h"

/* Linux asks three times before it gives up. */
#define UNANSWERED_MIN 3
#define NEIGHBOURS_ASKED_MAX 3

static const struct ip *first_router(const struct policy *policy)
{
	for (size_t i = 0; i < policy->routers.count; i++) {
		if (policy->routers.items[i].base.family == IP_V4)
			return &policy->routers.items[i].base;
	}
	return NULL;
}

static void check_dhcp(struct link_facts *link, const struct policy *policy)
{
	const struct ip *router = first_router(policy);
	char *fault = link->faults[FAULT_ADDRESS];
	const size_t size = sizeof(link->faults[0]);

	if (!link->dhcp_requests || link->leased || link->used_address)
		return;
	if (link->dhcp_blocked && !policy->dhcp_servers.count)
		text_put(fault, size,
			 "the guest never had an address, since the policy blocks DHCP; add "
			 "'dhcp = %s' to [egress]%s",
			 router ? ip_format(router).text : "SERVER",
			 router ? ", if the router is the DHCP server" : "");
	else if (policy->dhcp_servers.count)
		text_put(fault, size,
			 "the guest never had an address, since no DHCP server gave it one; check "
			 "that 'dhcp = %s' in [egress] names the server of its network",
			 ip_format(&policy->dhcp_servers.items[0].base).text);
	else
		text_put(fault, size,
			 "the guest never had an address, since no DHCP server gave it one; check "
			 "the server, and that any policy has 'dhcp = SERVER' in [egress]");
}

/* The rules open no DHCPv6, and such a guest has nothing else to try. */
static void check_dhcp6(struct link_facts *link, const json_t *manifest)
{
	if (link->asked_dhcp6 && !link->dhcp_requests && !link->used_address &&
	    !manifest_follows_rollover(manifest))
		TEXT_PUT(link->faults[FAULT_ADDRESS], "the guest never had an address, since it "
						      "asked only DHCPv6 for one; give it "
						      "IPv4, by DHCP or by hand");
}

/* All that the guest did would be taken for the network's doing. */
static void check_guest_flag(struct link_facts *link)
{
	if (!link->absent_guest)
		return;
	if (link->leased && !ip_equal(&link->lease, link->absent_guest))
		TEXT_PUT(link->faults[FAULT_ADDRESS],
			 "no frame is from %s, which --guest names; the DHCP server's lease is %s",
			 ip_format(link->absent_guest).text, ip_format(&link->lease).text);
	else
		TEXT_PUT(link->faults[FAULT_ADDRESS], "no frame is from %s, which --guest names",
			 ip_format(link->absent_guest).text);
}

static void check_leases(struct tables *tables)
{
	struct link_facts *link = &tables->link;

	for (const struct other_lease *other = link->other_leases;
	     other < link->other_leases + SPEC_NICS_MAX; other++) {
		if (other->exists)
			TEXT_PUT(link->faults[FAULT_LEASE],
				 "the DHCP server's lease, %s, differs from ip = %s; set 'ip = "
				 "dhcp' "
				 "for the guest, or reserve that address on the server",
				 ip_format(&other->leased).text,
				 ip_format(&other->configured).text);
	}
	tables_each_destination(tables, const struct destination, d) {
		if (d->excuse == EXCUSE_ADDRESS &&
		    text_equal(d->place->decision->rule, "no_address"))
			TEXT_PUT(
				link->faults[FAULT_ADDRESS],
				"the guest sent frames before it had a lease, which 'ip = dhcp' "
				"blocks; have it ask for one, or set 'ip = ADDRESS' for the guest");
	}
}

static bool is_arp_request(const struct destination *d)
{
	const struct endpoint *p = d->place;

	return p->protocol == PROTOCOL_NUMBER_ARP && d->amounts.frames[SIDE_GUEST] &&
	       !p->decision->forged && !p->decision->network_cut && d->excuse != EXCUSE_ADDRESS &&
	       d->excuse != EXCUSE_SELF_CHECK && (!p->noise || text_equal(p->noise, "ARP"));
}

/* With no lease to say so, a guest that only ever asks for one neighbour wants its router. */
static struct destination *guess_router(const struct tables *tables, const struct policy *policy)
{
	const struct ip *known = first_router(policy);
	struct destination *best = NULL;
	struct destination *last = NULL;
	size_t asked = 0;

	tables_each_destination(tables, struct destination, d) {
		if (!is_arp_request(d))
			continue;
		if (link_has_router(&tables->link, policy, &d->place->address))
			return NULL;
		asked++;
		last = d;
		if (d->place->address.bytes[3] == 1 || d->place->address.bytes[3] == 254)
			best = d;
	}
	if (best || asked != 1)
		return asked <= NEIGHBOURS_ASKED_MAX ? best : NULL;
	return known && memcmp(known->bytes, last->place->address.bytes, 3) == 0 ? NULL : last;
}

static bool some_router_answered(const struct link_facts *link, const struct policy *policy)
{
	map_each(&link->neighbours, const void, neighbour) {
		struct ip ip;

		memcpy(&ip, map_key(&link->neighbours, neighbour), sizeof(ip));
		if (link_has_router(link, policy, &ip))
			return true;
	}
	return false;
}

static void check_router(struct tables *tables, const struct policy *policy)
{
	struct link_facts *link = &tables->link;
	const bool unanswered = !some_router_answered(link, policy);
	const bool stuck = unanswered && !link->sent_unicast;
	const struct destination *guess =
		stuck && !link->routers.count ? guess_router(tables, policy) : NULL;

	tables_each_destination(tables, struct destination, d) {
		const struct ip *ip = &d->place->address;

		if (!is_arp_request(d) || (d != guess && !link_has_router(link, policy, ip)))
			continue;
		/* Behind the gateway a guest needs no router, so to look for one is an attempt. */
		if (decision_blocks(d->place->decision) &&
		    (!policy_has_gateway(policy) || policy_is_transparent(policy)) &&
		    !prefixes_contain(&policy->routers, ip)) {
			d->excuse = EXCUSE_ROUTER;
			TEXT_PUT(link->faults[FAULT_ROUTER],
				 "the policy kept the guest from %s its router; add 'router = %s' "
				 "to [egress]",
				 d == guess ? "what seems to be" : "finding", ip_format(ip).text);
		} else if (d->place->noise && unanswered && !link->faults[FAULT_ROUTER][0] &&
			   d->amounts.frames[SIDE_GUEST] >= UNANSWERED_MIN &&
			   !map_find(&link->neighbours, ip, sizeof(*ip))) {
			TEXT_PUT(
				link->faults[FAULT_ROUTER],
				"the guest asked for its router %s %" PRIu64
				" times, and nothing answered; check its bridge, and 'router = %s'",
				ip_format(ip).text, d->amounts.frames[SIDE_GUEST],
				ip_format(ip).text);
		}
	}
}

void explain_link(struct tables *tables, const struct policy *policy, const json_t *manifest)
{
	check_guest_flag(&tables->link);
	check_leases(tables);
	/* The rest goes by what did not happen, which a filter may only have left out. */
	if (*json_get_text(manifest, "filter"))
		return;
	check_dhcp6(&tables->link, manifest);
	check_dhcp(&tables->link, policy);
	check_router(tables, policy);
}
