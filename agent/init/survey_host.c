#include "agent/init/survey_host.h"

#include <net/if.h>
#include <netlink/route/addr.h>
#include <netlink/route/route.h>
#include <resolv.h>

#include "capture/host/link.h"
#include "core/text.h"

static void guess(struct found_ip *found, const struct ip *ip, const char *reason)
{
	if (!found->certainty)
		*found = (struct found_ip){ CERTAINTY_GUESSED, *ip, reason };
}

static bool read_ip(const struct nl_addr *address, struct ip *ip)
{
	*ip = (struct ip){ IP_V4 };
	if (!address || nl_addr_get_family(address) != AF_INET ||
	    nl_addr_get_len(address) != ip_size(IP_V4))
		return false;
	memcpy(ip->bytes, nl_addr_get_binary_addr(address), ip_size(IP_V4));
	return true;
}

static void find_address(struct surveyed_nic *nic, struct nl_cache *addresses, int index)
{
	for (struct nl_object *at = nl_cache_get_first(addresses); at; at = nl_cache_get_next(at)) {
		struct rtnl_addr *address = (struct rtnl_addr *)at;
		struct ip ip;

		if (rtnl_addr_get_ifindex(address) != index ||
		    !read_ip(rtnl_addr_get_local(address), &ip))
			continue;
		nic->host = (struct found_ip){ CERTAINTY_STATED, ip };
		nic->subnet = prefix_around(&ip, (uint8_t)rtnl_addr_get_prefixlen(address));
		return;
	}
}

static bool find_default_router(struct nl_cache *routes, int index, struct ip *router)
{
	for (struct nl_object *at = nl_cache_get_first(routes); at; at = nl_cache_get_next(at)) {
		struct rtnl_route *route = (struct rtnl_route *)at;
		struct rtnl_nexthop *hop = rtnl_route_nexthop_n(route, 0);

		if (hop && nl_addr_get_prefixlen(rtnl_route_get_dst(route)) == 0 &&
		    rtnl_route_nh_get_ifindex(hop) == index &&
		    read_ip(rtnl_route_nh_get_gateway(hop), router))
			return true;
	}
	return false;
}

static int read_link(struct surveyed_nic *nic, int index, struct err *e)
{
	struct ip router;
	struct nl_sock *netlink = nl_socket_alloc();
	struct nl_cache *addresses = NULL;
	struct nl_cache *routes = NULL;
	int result = netlink ? nl_connect(netlink, NETLINK_ROUTE) : -NLE_NOMEM;

	if (result == 0)
		result = rtnl_addr_alloc_cache(netlink, &addresses);
	if (result == 0)
		result = rtnl_route_alloc_cache(netlink, AF_INET, 0, &routes);
	if (result == 0) {
		find_address(nic, addresses, index);
		if (find_default_router(routes, index, &router)) {
			nic->has_uplink = true;
			guess(&nic->router, &router, "the host's own router");
		}
	}
	nl_cache_free(routes);
	nl_cache_free(addresses);
	nl_socket_free(netlink);
	if (result < 0)
		return err_set(e, 0, "cannot read the host's addresses: %s", nl_geterror(result));
	return 0;
}

/* A resolver on the host's loopback is of no use to a guest. */
static void guess_resolvers(struct surveyed_nic *nic)
{
	struct __res_state state = { 0 };
	size_t count = 0;

	if (nic->resolvers[0].certainty || res_ninit(&state) < 0)
		return;
	for (int i = 0; i < state.nscount && count < SURVEY_RESOLVERS_MAX; i++) {
		struct ip ip = { IP_V4 };

		memcpy(ip.bytes, &state.nsaddr_list[i].sin_addr, ip_size(IP_V4));
		if (state.nsaddr_list[i].sin_family == AF_INET && ip.bytes[0] != IN_LOOPBACKNET &&
		    !ip_is_unspecified(&ip))
			guess(&nic->resolvers[count++], &ip, "the host's own resolver");
	}
	res_nclose(&state);
}

struct port_search {
	int bridge;
	bool has_uplink;
};

/* A guest's link is a tap or a veth. Any other port leads to machines that we know nothing of. */
static void note_port(void *context, const struct link *link, bool removed)
{
	struct port_search *search = context;

	if (!removed && link->master == search->bridge && !text_equal(link->kind, "tun") &&
	    !text_equal(link->kind, "veth"))
		search->has_uplink = true;
}

static int read_ports(struct surveyed_nic *nic, int index, struct err *e)
{
	struct port_search search = { index };
	struct links links = { 0 };
	int result = links_open(&links, NULL, NULL, e);

	if (result == 0)
		result = links_list(&links, note_port, &search, e);
	links_close(&links);
	nic->has_uplink |= search.has_uplink;
	return result;
}

int survey_host_bridge(struct surveyed_nic *nic, const char *bridge, struct err *e)
{
	const int index = (int)if_nametoindex(bridge);

	if (index && (read_link(nic, index, e) < 0 || read_ports(nic, index, e) < 0))
		return -1;
	if (nic->host.certainty)
		guess(&nic->router, &nic->host.ip, "the host's address on the bridge");
	return 0;
}

void survey_guess_servers(struct surveyed_nic *nic)
{
	if (nic->is_served_by_libvirt || !nic->router.certainty)
		return;
	guess(&nic->dhcp, &nic->router.ip, "the router");
	/* A host that leases addresses names itself. Proxmox gives a static guest the host's own.
	 */
	if (nic->is_static || !ip_equal(&nic->router.ip, &nic->host.ip))
		guess_resolvers(nic);
	guess(&nic->resolvers[0], &nic->router.ip, "the router");
}
