#include "firewall/compile/compile_host.h"

#include "firewall/compile/compile_flows.h"
#include "firewall/compile/compiler.h"

void compile_host(struct ruleset *ruleset, const struct policy *policy, const struct guest *guest)
{
	struct table *netdev = &ruleset->tables[0];
	struct table *inet = &ruleset->tables[1];
	const struct rules builtin = { .items = policy->egress.items + policy->first_builtin,
				       .count = policy->egress.count - policy->first_builtin };

	ruleset->count = 2;
	table_init(netdev, FAMILY_NETDEV, &guest->table);
	table_init(inet, FAMILY_INET, &guest->table);
	netdev->generation = inet->generation = guest->generation;
	declare_rule_counters(netdev, &builtin, false);
	for (enum ip_family family = IP_V4; family <= (policy->ipv6 ? IP_V6 : IP_V4); family++) {
		compile_flows_lookups(netdev, policy, family, CLASSIFY_HOST);
		if (guest->gateway.user)
			compile_gateway_lookups(inet, policy, family, CLASSIFY_HOST);
	}
}
