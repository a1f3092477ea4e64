#include "firewall/policy/policy.h"

#include <stdlib.h>

#include "core/ports.h"

static bool is_dhcp_port(const struct target *target)
{
	return target->protocol == PROTOCOL_UDP && target->ip.family == IP_V4 &&
	       (target->port == PORT_DHCP_SERVER || target->port == PORT_DHCP_CLIENT);
}

/* compile_catch.c has the same as rules. */
static bool can_be_caught(const struct policy *policy, const struct target *target)
{
	if (!policy_is_transparent(policy) || target->ip.family != IP_V4)
		return false;
	/* systemd-resolved asks its router for its name there, and means nothing by it. */
	if (target->protocol == PROTOCOL_TCP)
		return target->port != PORT_LLMNR || !ip_equal(&target->ip, &policy->gateway);
	if (policy->mode != MODE_SIMULATED)
		return false;
	if (target->protocol == PROTOCOL_UDP)
		return target->port == PORT_DNS || target->port == PORT_NTP;
	return target->protocol == PROTOCOL_ICMP;
}

const char *policy_catch_reason(const struct policy *policy)
{
	return policy->mode == MODE_SIMULATED ? "answered by the simulation" : "transparent = on";
}

struct decision policy_decide(const struct policy *policy, const struct target *target,
			      bool inbound)
{
	static const char *const by_mode[] = {
		[MODE_ISOLATED] = "mode = isolated",
		[MODE_CONTROLLED] = "mode = controlled",
		[MODE_INTERNET] = "mode = internet",
		[MODE_SIMULATED] = "mode = simulated",
	};

	if (target->ip.family == IP_V6 && !policy->ipv6)
		return (struct decision){ .reason = "ipv6 = off" };
	if (!inbound && target->has_options)
		return (struct decision){ .reason =
						  "routing and options headers are always closed" };
	if (!inbound && is_dhcp_port(target))
		return (struct decision){
			.reason = "on DHCP's ports only a true request to the dhcp server passes"
		};
	const struct rule *rule =
		rules_decide(inbound ? &policy->inbound : &policy->egress, target);

	if (!inbound && (!rule || rule_is_builtin_denial(rule)) && can_be_caught(policy, target))
		return (struct decision){ true, NULL, policy_catch_reason(policy), true };
	if (rule)
		return (struct decision){ rule->allow, rule, rule->text };
	if (inbound)
		return (struct decision){ .reason = "inbound is closed" };
	return (struct decision){ .allow = policy->mode == MODE_INTERNET,
				  .reason = by_mode[policy->mode] };
}

static bool has_pinhole(const struct rules *rules, const struct ip *ip)
{
	for (const struct rule_group *group = NULL;
	     (group = rules_next_group(rules, ip, group)) && group->prefix.len;) {
		for (size_t i = 0; i < group->count; i++) {
			if (group->rules[i]->allow)
				return true;
		}
	}
	return false;
}

bool policy_has_pinhole(const struct policy *policy, const struct ip *ip)
{
	return has_pinhole(&policy->egress, ip) || has_pinhole(&policy->inbound, ip);
}

const char *const policy_mode_names[] = { "isolated", "controlled", "internet", "simulated", NULL };

const char *policy_mode_name(enum policy_mode mode)
{
	return policy_mode_names[mode];
}

const char *policy_keep(struct policy *policy, const char *text)
{
	names_add(&policy->strings, text);
	return policy->strings.items[policy->strings.count - 1];
}

void policy_free(struct policy *policy)
{
	prefixes_free(&policy->routers);
	prefixes_free(&policy->resolvers);
	prefixes_free(&policy->dhcp_servers);
	rules_free(&policy->egress);
	rules_free(&policy->inbound);
	names_free(&policy->strings);
	gateway_settings_free(&policy->gateway_settings);
	expected_free(&policy->expected);
	*policy = (struct policy){ 0 };
}
