#include "firewall/compile/compiler.h"

static const char *const reason_names[REASONS] = {
	[NO_LEASE] = "no_lease",
	[NO_ADDRESS] = "no_address",
	[FORGED_MAC] = "forged_mac",
	[FORGED_IP] = "forged_ip",
	[FORGED_ARP] = "forged_arp",
	[ARP_FOR_OTHERS] = "arp_target",
	[ARP_ANNOUNCE] = "arp_announce",
	[VLAN_TAG] = "vlan",
	[OTHER_ETHERTYPE] = "ethertype",
	[IPV6_OFF] = "ipv6_off",
	[MALFORMED] = "malformed",
	[ROUTER_ADVERT] = "router_advert",
	[DHCP_OFFER] = "dhcp_offer",
	[DHCP_PORT] = "dhcp_port",
	[SOURCE_ROUTE] = "source_route",
	[FRAGMENT] = "fragment",
	[BROADCAST_MAC] = "broadcast_mac",
	[INBOUND_PORT] = "inbound_port",
	[NO_FLOW] = "no_flow",
	[LINK_TRAFFIC] = "link_chatter",
	[RATE_LIMIT] = "rate_limit",
	[UPLOAD_QUOTA] = "upload_quota",
	[FLOW_TABLE_FULL] = "flow_table_full",
	[UNRECORDED] = "unrecorded",
	[IN_NO_LEASE] = "in_no_lease",
	[IN_BROADCAST] = "in_broadcast",
	[IN_UNSOLICITED] = "in_unsolicited",
	[IN_NO_FLOW] = "in_no_flow",
	[IN_FRAGMENT] = "in_fragment",
	[IN_FLOW_TABLE_FULL] = "in_flow_table_full",
};

const char *reason_name(enum reason reason)
{
	return reason_names[reason];
}

struct term count_reason(enum reason reason)
{
	return count_in(symbol("drop_%s", reason_names[reason]).text);
}
