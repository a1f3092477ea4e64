#include "firewall/policy/policy.h"

static bool is_dhcp_port(const struct target *target)
{
	return target->protocol == PROTOCOL_UDP && target->ip.family == IP_V4 &&
	       (target->port == 67 || target->port == 68);
}

struct decision policy_decide(const struct policy *policy, const struct target *target,
			      bool inbound)
{
	static const char *const by_mode[] = {
		[MODE_ISOLATED] = "mode = isolated",
		[MODE_CONTROLLED] = "mode = controlled",
		[MODE_INTERNET] = "mode = internet",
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

	if (rule)
		return (struct decision){ rule->allow, rule, rule->text };
	if (inbound)
		return (struct decision){ .reason = "inbound is closed" };
	return (struct decision){ .allow = policy->mode == MODE_INTERNET,
				  .reason = by_mode[policy->mode] };
}
