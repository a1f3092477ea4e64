#include "firewall/policy/needs.h"

#include "core/mem.h"
#include "core/ports.h"
#include "core/text.h"

static const struct {
	const char *key;
	const char *lack;
	const char *otherwise;
} needs[NEEDS] = {
	[NEED_DHCP] = { "dhcp", "no dhcp server, so a guest that asks for an address gets none",
			"if its address is static" },
	[NEED_ROUTER] = { "router", "no router, so the guest may be unable to ARP for its way out",
			  "if it needs none" },
	[NEED_RESOLVER] = { "resolver", "no resolver, so the guest has no DNS",
			    "if it needs none" },
};

const char *need_key(enum need need)
{
	return needs[need].key;
}

static bool has_pinhole(const struct rules *rules)
{
	for (size_t i = 0; i < rules->count; i++) {
		if (rules->items[i].allow)
			return true;
	}
	return false;
}

/* Any address that the built-in rules close may be on the guest's own link. */
static bool is_public(const struct policy *policy, const struct ip *ip)
{
	/* They come last. */
	for (size_t i = policy->egress.count; i-- > 0 && !policy->egress.items[i].line;) {
		const struct rule *rule = &policy->egress.items[i];

		if (!rule->has_ports && prefix_contains(&rule->prefix, ip))
			return false;
	}
	return true;
}

static bool has_public_pinhole(const struct policy *policy)
{
	for (size_t i = 0; i < policy->egress.count; i++) {
		const struct rule *rule = &policy->egress.items[i];

		if (!rule->allow || (rule->prefix.base.family == IP_V6 && !policy->ipv6))
			continue;
		if (!rule->prefix.len || is_public(policy, &rule->prefix.base))
			return true;
	}
	return false;
}

static bool has_dns_pinhole(const struct policy *policy)
{
	for (size_t i = 0; i < policy->egress.count; i++) {
		const struct rule *rule = &policy->egress.items[i];

		if (rule->allow && rule->has_ports && rule->protocol != PROTOCOL_TCP &&
		    rule->first_port <= PORT_DNS && PORT_DNS <= rule->last_port)
			return true;
	}
	return false;
}

bool need_applies(const struct policy *policy, enum need need)
{
	if (policy->mode == MODE_INTERNET)
		return true;
	if (need == NEED_ROUTER)
		return has_public_pinhole(policy);
	return has_pinhole(&policy->egress) || (need == NEED_DHCP && has_pinhole(&policy->inbound));
}

static bool is_met(const struct policy *policy, enum need need)
{
	if (need == NEED_DHCP)
		return policy->dhcp_servers.count > 0;
	if (need == NEED_ROUTER)
		return policy->routers.count > 0;
	/* A resolver is such a pinhole, and so is the gateway. */
	return has_dns_pinhole(policy);
}

bool need_is_unmet(const struct policy *policy, enum need need)
{
	return !policy->goes_without[need] && !is_met(policy, need) && need_applies(policy, need);
}

/* On most networks the router is the DHCP server. */
static struct address_text guess(const struct policy *policy, enum need need)
{
	const struct prefixes *known = need == NEED_DHCP ? &policy->routers : &policy->dhcp_servers;

	if (need != NEED_RESOLVER && known->count && known->items[0].base.family == IP_V4)
		return ip_format(&known->items[0].base);
	return (struct address_text){ "ADDRESS" };
}

char *need_remedy(const struct policy *policy, enum need need, const char *address)
{
	const struct address_text guessed = guess(policy, need);
	scoped_free char *replaced = text_format(" in place of '%s = none'", needs[need].key);

	return text_format("add '%s = %s' to [egress]%s", needs[need].key,
			   address ? address : guessed.text,
			   policy->goes_without[need] ? replaced : "");
}

char *need_warning(const struct policy *policy, enum need need)
{
	scoped_free char *remedy = need_remedy(policy, need, NULL);

	return text_format("there is %s; %s, or '%s = none' %s", needs[need].lack, remedy,
			   needs[need].key, needs[need].otherwise);
}

bool need_may_ask_for(const struct policy *policy, const struct ip *ip)
{
	return prefixes_contain(&policy->routers, ip) ||
	       prefixes_contain(&policy->dhcp_servers, ip) || policy_has_pinhole(policy, ip);
}
