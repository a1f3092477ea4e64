#include "firewall/host_prefixes.h"

#include <errno.h>
#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>
#include <string.h>

#include "core/io.h"
#include "firewall/netlink.h"

/* A route this wide is a VPN's way of being the default, not a network on a link. */
#define ON_LINK_MIN_LEN 8

static bool read_ip(const struct nlattr *attribute, uint8_t family, struct ip *ip)
{
	*ip = (struct ip){ .family = family == AF_INET ? IP_V4 : IP_V6 };
	if ((family != AF_INET && family != AF_INET6) || !attribute ||
	    mnl_attr_get_payload_len(attribute) != ip_size(ip->family))
		return false;
	memcpy(ip->bytes, mnl_attr_get_payload(attribute), ip_size(ip->family));
	return true;
}

/* These are denied whole anyway, and every new tap brings some. */
static bool is_routine(const struct ip *ip)
{
	if (ip->family == IP_V4)
		return ip->bytes[0] == 127;
	return ip->bytes[0] == 0xff || ip->bytes[0] == 0 ||
	       (ip->bytes[0] == 0xfe && ip->bytes[1] == 0x80);
}

static void collect_address(const struct nlmsghdr *header, struct prefixes *prefixes)
{
	const struct ifaddrmsg *address = mnl_nlmsg_get_payload(header);
	struct ip ip;

	if (read_ip(netlink_attribute(header, sizeof(*address), IFA_LOCAL), address->ifa_family,
		    &ip) &&
	    !is_routine(&ip))
		prefixes_add(prefixes, prefix_single(&ip));
	if (!read_ip(netlink_attribute(header, sizeof(*address), IFA_ADDRESS), address->ifa_family,
		     &ip) ||
	    is_routine(&ip))
		return;
	prefixes_add(prefixes, prefix_single(&ip));
	if (address->ifa_prefixlen > 0 && address->ifa_prefixlen <= prefix_max_len(ip.family))
		prefixes_add(prefixes, prefix_around(&ip, address->ifa_prefixlen));
}

/* A route with no next hop leads to neighbours, such as other guests on routed taps. */
static void collect_route(const struct nlmsghdr *header, struct prefixes *prefixes)
{
	const struct rtmsg *route = mnl_nlmsg_get_payload(header);
	struct ip ip;

	if ((route->rtm_type != RTN_UNICAST && route->rtm_type != RTN_LOCAL) ||
	    route->rtm_dst_len < ON_LINK_MIN_LEN ||
	    !netlink_attribute(header, sizeof(*route), RTA_OIF) ||
	    netlink_attribute(header, sizeof(*route), RTA_GATEWAY) ||
	    netlink_attribute(header, sizeof(*route), RTA_VIA))
		return;
	if (read_ip(netlink_attribute(header, sizeof(*route), RTA_DST), route->rtm_family, &ip) &&
	    !is_routine(&ip) && route->rtm_dst_len <= prefix_max_len(ip.family))
		prefixes_add(prefixes, prefix_around(&ip, route->rtm_dst_len));
}

static void collect(const struct nlmsghdr *header, void *prefixes)
{
	if (header->nlmsg_type == RTM_NEWADDR || header->nlmsg_type == RTM_DELADDR)
		collect_address(header, prefixes);
	else if (header->nlmsg_type == RTM_NEWROUTE || header->nlmsg_type == RTM_DELROUTE)
		collect_route(header, prefixes);
}

static int dump(int socket, uint16_t type, size_t header_size, struct prefixes *prefixes)
{
	_Alignas(struct nlmsghdr) char buffer[128];
	struct nlmsghdr *request = mnl_nlmsg_put_header(buffer);
	int result = NETLINK_INTERRUPTED;

	request->nlmsg_type = type;
	mnl_nlmsg_put_extra_header(request, header_size);
	/* What several tries saw is added up, which errs towards denying. */
	for (int tries = 0; tries < 5 && result == NETLINK_INTERRUPTED; tries++)
		result = netlink_dump(socket, request, collect, prefixes);
	return result;
}

int host_prefixes(struct prefixes *prefixes, struct err *e)
{
	scoped_fd int socket = netlink_open(NETLINK_ROUTE, 0);

	if (socket < 0 || dump(socket, RTM_GETADDR, sizeof(struct ifaddrmsg), prefixes) < 0 ||
	    dump(socket, RTM_GETROUTE, sizeof(struct rtmsg), prefixes) < 0)
		return err_set(e, errno, "cannot read the host's addresses");
	prefixes_sort(prefixes);
	return 0;
}

int host_watch_open(struct err *e)
{
	const int watch =
		netlink_open(NETLINK_ROUTE, RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR |
						    RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE);

	return watch < 0 ? err_set(e, errno, "cannot watch the host's addresses") : watch;
}

bool host_watch_collect(int watch, struct prefixes *touched)
{
	return netlink_drain(watch, collect, touched);
}

bool host_watch_read(int watch)
{
	scoped_prefixes struct prefixes touched = { 0 };

	return !host_watch_collect(watch, &touched) || touched.count;
}
