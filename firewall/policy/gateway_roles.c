#include "firewall/policy/gateway_roles.h"

static int add_dhcp_server(struct policy *policy, struct err *e)
{
	for (size_t i = 0; i < policy->dhcp_servers.count; i++) {
		const struct ip *server = &policy->dhcp_servers.items[i].base;

		if (!ip_equal(server, &policy->gateway))
			return err_usage(
				e,
				"with dhcp = on the gateway is the guest's only DHCP server; "
				"remove that, or dhcp = %s from [egress]",
				ip_format(server).text);
	}
	prefixes_add(&policy->dhcp_servers, prefix_single(&policy->gateway));
	return 0;
}

int gateway_roles_add(struct policy *policy, struct err *e)
{
	struct gateway_settings *s = &policy->gateway_settings;
	const bool simulated = policy->mode == MODE_SIMULATED;

	if (gateway_settings_finish(s, simulated, e) < 0)
		return -1;
	if (simulated && s->dhcp == SWITCH_NOT_GIVEN && !policy->dhcp_servers.count &&
	    !policy->goes_without[NEED_DHCP])
		s->dhcp = SWITCH_ON;
	if ((policy_is_transparent(policy) || policy_leases(policy)) &&
	    policy->gateway.family != IP_V4)
		return err_usage(e, "a gateway that is transparent or leases works with IPv4 only; "
				    "give listen an IPv4 address");
	if (policy_is_transparent(policy))
		prefixes_add(&policy->routers, prefix_single(&policy->gateway));
	return policy_leases(policy) ? add_dhcp_server(policy, e) : 0;
}
