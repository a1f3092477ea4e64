#include "agent/doctor/needs.h"

#include "core/mem.h"
#include "core/ports.h"
#include "core/text.h"
#include "firewall/policy/needs.h"

struct examination {
	struct doctor *doctor;
	const struct policy *policy;
	bool settled[NEEDS]; /* the guest's side is known, so a general warning would add nothing */
};

/* Takes over text. With a NULL address, the remedy has a guess. */
static void say(const struct examination *x, enum level level, enum need need,
		const struct ip *address, const char *alternative, char *text)
{
	const struct address_text written =
		address ? ip_format(address) : (struct address_text){ "" };
	scoped_free char *line = need_remedy(x->policy, need, address ? written.text : NULL);
	scoped_free char *remedy = text_format("%s%s", line, alternative);

	doctor_say(x->doctor, level, need_key(need), remedy, "%s", text);
	free(text);
}

static bool is_usable(const struct policy *policy, const struct ip *ip)
{
	return ip->family == IP_V4 || policy->ipv6;
}

static bool answers_dns(const struct policy *policy, const struct ip *ip)
{
	return policy_decide(policy, &(struct target){ PROTOCOL_UDP, *ip, PORT_DNS }, false).allow;
}

static void check_router(struct examination *x, const struct ip *router)
{
	x->settled[NEED_ROUTER] = true;
	if (need_applies(x->policy, NEED_ROUTER) && !need_may_ask_for(x->policy, router))
		say(x, LEVEL_PROBLEM, NEED_ROUTER, router, "",
		    text_format("the guest's gateway is %s, which it may not ARP for",
				ip_format(router).text));
}

static void check_own_resolver(struct examination *x, const struct ip *resolver)
{
	const struct policy *policy = x->policy;
	const bool is_router = policy->resolvers.count &&
			       prefixes_contain(&policy->routers, &policy->resolvers.items[0].base);

	if (answers_dns(policy, resolver)) {
		x->settled[NEED_RESOLVER] = true;
		return;
	}
	if (!policy->resolvers.count && policy->mode == MODE_ISOLATED)
		return;
	if (policy->goes_without[NEED_RESOLVER] && !policy_has_gateway(policy))
		return;
	scoped_free char *text = text_format(
		"the guest's nameserver is %s, which the policy closes%s", ip_format(resolver).text,
		is_router ? "; its resolver is the router, probably by mistake" : "");

	x->settled[NEED_RESOLVER] = true;
	/* A resolver beside the gateway would let any name carry data out. */
	if (policy_has_gateway(policy))
		doctor_say(x->doctor, LEVEL_PROBLEM, need_key(NEED_RESOLVER),
			   "give the guest the gateway's address as its nameserver", "%s", text);
	else
		say(x, LEVEL_PROBLEM, NEED_RESOLVER, resolver, ", or give the guest the policy's",
		    text_copy(text));
}

/* A guest may prefer its own resolver to the lease's, so a policy that has one may be right. */
static void check_offered_resolver(struct examination *x, const struct lease_offer *offer)
{
	const struct policy *policy = x->policy;

	x->settled[NEED_RESOLVER] = true;
	if (policy_has_gateway(policy) || policy->goes_without[NEED_RESOLVER] ||
	    !need_applies(policy, NEED_RESOLVER) || answers_dns(policy, &offer->server))
		return;
	const bool has_none = need_is_unmet(policy, NEED_RESOLVER);

	say(x, has_none ? LEVEL_PROBLEM : LEVEL_NOTE, NEED_RESOLVER, &offer->server,
	    has_none ? ", or 'resolver = none' if the guest needs no DNS"
		     : ", unless the guest is set to use the policy's",
	    text_format("libvirt's network '%s' gives the nameserver %s, which the policy closes",
			offer->network, ip_format(&offer->server).text));
}

static void check_offer(struct examination *x, const struct lease_offer *offer)
{
	x->settled[NEED_DHCP] = true;
	if (!prefixes_contain(&x->policy->dhcp_servers, &offer->server))
		say(x, LEVEL_PROBLEM, NEED_DHCP, &offer->server,
		    ", or 'dhcp = none' if the guest's address is static",
		    text_format("libvirt's network '%s' gives addresses from %s, which the guest "
				"may not ask",
				offer->network, ip_format(&offer->server).text));
	if (offer->as_router)
		check_router(x, &offer->server);
	if (offer->as_resolver)
		check_offered_resolver(x, offer);
}

static bool has_fixed_addresses(const struct spec *spec)
{
	for (size_t i = 0; i < spec->nic_count; i++) {
		if (!nic_spec_has_address(&spec->nics[i], IP_V4))
			return false;
	}
	return spec->nic_count || spec->ips.count;
}

static bool learns_an_address(const struct spec *spec)
{
	for (size_t i = 0; i < spec->nic_count; i++) {
		if (spec->nics[i].ip_from_dhcp)
			return true;
	}
	return !spec->nic_count && spec->ip_from_dhcp;
}

static void check_dhcp(struct examination *x, const struct spec *spec,
		       const struct guest_claims *claims)
{
	const struct policy *policy = x->policy;
	const bool asks = claims->asks_for_dhcp || learns_an_address(spec);

	if (!need_applies(policy, NEED_DHCP) || policy_leases(policy))
		return;
	if (asks || !policy->goes_without[NEED_DHCP]) {
		for (size_t i = 0; i < claims->offer_count; i++)
			check_offer(x, &claims->offers[i]);
	}
	if (asks && !x->settled[NEED_DHCP] && !policy->dhcp_servers.count)
		say(x, LEVEL_PROBLEM, NEED_DHCP, NULL, ", with the address of its DHCP server",
		    text_copy("the guest gets its address by DHCP, which the policy closes"));
	if (asks || claims->has_no_server || has_fixed_addresses(spec))
		x->settled[NEED_DHCP] = true;
}

void doctor_check_needs(struct doctor *d, const struct policy *policy, const struct spec *spec,
			const struct guest_claims *claims)
{
	struct examination x = { d, policy };
	struct ip ip;

	check_dhcp(&x, spec, claims);
	for (size_t i = 0; i < claims->routers.count; i++) {
		if (ip_try(claims->routers.items[i], &ip) && is_usable(policy, &ip))
			check_router(&x, &ip);
	}
	for (size_t i = 0; i < claims->resolvers.count; i++) {
		if (ip_try(claims->resolvers.items[i], &ip) && is_usable(policy, &ip))
			check_own_resolver(&x, &ip);
	}
	for (enum need need = 0; need < NEEDS; need++) {
		if (x.settled[need] || !need_is_unmet(policy, need))
			continue;
		scoped_free char *warning = need_warning(policy, need);

		doctor_say(d, LEVEL_NOTE, need_key(need), "see 'tapwitness policy check'", "%s",
			   warning);
	}
}
