#include "capture/host/link.h"

#include <linux/ethtool.h>
#include <linux/if.h>
#include <linux/if_link.h>
#include <linux/sockios.h>
#include <net/if_arp.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <netlink/route/link.h>
#include <netlink/route/link/inet6.h>
#include <sys/ioctl.h>

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"

/* Room for a few thousand events, as when a host starts many guests at once. */
#define EVENT_BUFFER (4 * 1024 * 1024)

static struct link link_of(struct rtnl_link *source)
{
	const char *name = rtnl_link_get_name(source);
	const char *kind = rtnl_link_get_type(source);
	const char *alias = rtnl_link_get_ifalias(source);
	struct link link = {
		.index = rtnl_link_get_ifindex(source),
		.up = rtnl_link_get_flags(source) & IFF_UP,
		.carrier = rtnl_link_get_carrier(source),
		.ethernet = rtnl_link_get_arptype(source) == ARPHRD_ETHER,
		.master = rtnl_link_get_master(source),
		.mtu = rtnl_link_get_mtu(source),
		.received = rtnl_link_get_stat(source, RTNL_LINK_RX_PACKETS),
		.sent = rtnl_link_get_stat(source, RTNL_LINK_TX_PACKETS),
	};

	TEXT_PUT(link.name, "%s", name ? name : "");
	TEXT_PUT(link.kind, "%s", kind ? kind : "");
	TEXT_PUT(link.alias, "%s", alias ? alias : "");
	return link;
}

bool link_is_shared(const struct link *link)
{
	return text_equal(link->kind, "bridge") || text_equal(link->kind, "openvswitch");
}

static void on_object(struct nl_object *object, void *link)
{
	*(struct link *)link = link_of((struct rtnl_link *)object);
}

static int on_message(struct nl_msg *message, void *context)
{
	const struct links *links = context;
	struct nlmsghdr *header = nlmsg_hdr(message);
	struct link link = { 0 };

	if ((header->nlmsg_type != RTM_NEWLINK && header->nlmsg_type != RTM_DELLINK) ||
	    !nlmsg_valid_hdr(header, sizeof(struct ifinfomsg)))
		return NL_OK;
	/* A bridge sends its own RTM_DELLINK when a port merely leaves it. */
	if (((const struct ifinfomsg *)nlmsg_data(header))->ifi_family != AF_UNSPEC)
		return NL_OK;
	if (nl_msg_parse(message, on_object, &link) < 0)
		return -NLE_PARSE_ERR;
	link.moved = nlmsg_find_attr(header, sizeof(struct ifinfomsg), IFLA_NEW_IFINDEX);
	links->handler(links->context, &link, header->nlmsg_type == RTM_DELLINK);
	return NL_OK;
}

int links_open(struct links *links, link_handler *handler, void *context, struct err *e)
{
	const int buffer = EVENT_BUFFER;
	int cause;

	*links = (struct links){ mem_must(nl_socket_alloc()), mem_must(nl_socket_alloc()), handler,
				 context };
	nl_socket_disable_seq_check(links->events);
	if ((cause = nl_connect(links->queries, NETLINK_ROUTE)) < 0 ||
	    (cause = nl_connect(links->events, NETLINK_ROUTE)) < 0 ||
	    (cause = nl_socket_modify_cb(links->events, NL_CB_VALID, NL_CB_CUSTOM, on_message,
					 links)) < 0 ||
	    (cause = nl_socket_set_nonblocking(links->events)) < 0 ||
	    (handler && (cause = nl_socket_add_membership(links->events, RTNLGRP_LINK)) < 0))
		return err_set(e, 0, "cannot watch the host's links: %s", nl_geterror(cause));
	/* Forcing needs CAP_NET_ADMIN. Without it an overrun is likelier, but still seen. */
	if (setsockopt(links_fd(links), SOL_SOCKET, SO_RCVBUFFORCE, &buffer, sizeof(buffer)) < 0)
		nl_socket_set_buffer_size(links->events, buffer, 0);
	return 0;
}

void links_close(struct links *links)
{
	nl_socket_free(links->events);
	nl_socket_free(links->queries);
	*links = (struct links){ 0 };
}

int links_fd(const struct links *links)
{
	return nl_socket_get_fd(links->events);
}

bool links_read(struct links *links)
{
	struct nl_cb *callbacks = nl_socket_get_cb(links->events);
	bool whole = true;

	/* After an overrun, what is still queued is older than what was lost, so it is read too. */
	for (int failures = 0; failures < 16;) {
		const int count = nl_recvmsgs_report(links->events, callbacks);

		if (count == 0 || count == -NLE_AGAIN)
			break;
		failures += count < 0;
		whole &= count > 0;
	}
	nl_cb_put(callbacks);
	return whole;
}

int links_query(const struct links *links, int index, const char *name, struct link *link,
		struct err *e)
{
	struct rtnl_link *found = NULL;
	const int cause = rtnl_link_get_kernel(links->queries, index, index ? NULL : name, &found);

	if (cause == -NLE_NODEV || cause == -NLE_OBJ_NOTFOUND)
		return 0;
	if (cause < 0)
		return err_set(e, 0, "cannot look up the link %s: %s", name, nl_geterror(cause));
	*link = link_of(found);
	rtnl_link_put(found);
	/* The kernel also matches alternative names, which neither events nor rules would. */
	if (!index && !text_equal(link->name, name))
		return err_usage(e, "%s is only another name for %s; give that one", name,
				 link->name);
	return 1;
}

int links_list(const struct links *links, link_handler *handler, void *context, struct err *e)
{
	struct nl_cache *all;
	const int cause = rtnl_link_alloc_cache(links->queries, AF_UNSPEC, &all);

	if (cause < 0)
		return err_set(e, 0, "cannot list the host's links: %s", nl_geterror(cause));
	for (struct nl_object *object = nl_cache_get_first(all); object;
	     object = nl_cache_get_next(object)) {
		const struct link link = link_of((struct rtnl_link *)object);

		handler(context, &link, false);
	}
	nl_cache_free(all);
	return 0;
}

struct link_attribute {
	int type;
	const void *data; /* NULL to leave it out */
	size_t len;
};

/* Waits for the kernel's answer, and returns 0 or libnl's error. */
static int send_change(const struct links *links, int type, struct ifinfomsg change,
		       const struct link_attribute *attributes, size_t count)
{
	struct nl_msg *request = mem_must(nlmsg_alloc_simple(type, 0));
	int cause = nlmsg_append(request, &change, sizeof(change), NLMSG_ALIGNTO);

	for (const struct link_attribute *a = attributes; a < attributes + count && cause == 0; a++)
		cause = a->data ? nla_put(request, a->type, (int)a->len, a->data) : 0;
	if (cause == 0)
		return nl_send_sync(links->queries, request);
	nlmsg_free(request);
	return cause;
}

static struct ifinfomsg setting_up(const struct link *link, bool up)
{
	return (struct ifinfomsg){ .ifi_index = link->index,
				   .ifi_flags = up ? IFF_UP : 0,
				   .ifi_change = IFF_UP };
}

/* Or the host itself would greet the guest from it. */
static int forgo_ipv6_address(const struct links *links, const struct link *link)
{
	struct rtnl_link *change = mem_must(rtnl_link_alloc());

	rtnl_link_set_ifindex(change, link->index);
	int cause = rtnl_link_inet6_set_addr_gen_mode(change, IN6_ADDR_GEN_MODE_NONE);

	if (cause == 0)
		cause = rtnl_link_change(links->queries, change, change, 0);
	rtnl_link_put(change);
	return cause == -NLE_AF_NOSUPPORT ? 0 : cause;
}

int links_join(const struct links *links, const struct link *link, const struct link *bridge,
	       struct err *e)
{
	const struct link_attribute port[] = { { IFLA_MTU, &bridge->mtu, sizeof(bridge->mtu) },
					       { IFLA_MASTER, &bridge->index,
						 sizeof(bridge->index) } };
	int cause = forgo_ipv6_address(links, link);

	if (cause == 0)
		cause = send_change(links, RTM_SETLINK, setting_up(link, true), port,
				    ARRAY_LEN(port));
	return cause < 0 ? err_set(e, 0, "cannot put %s on %s: %s", link->name, bridge->name,
				   nl_geterror(cause))
			 : 0;
}

int links_delete(const struct links *links, const char *name, struct err *e)
{
	const struct link_attribute named = { IFLA_IFNAME, name, strlen(name) + 1 };
	const int cause = send_change(links, RTM_DELLINK, (struct ifinfomsg){ 0 }, &named, 1);

	if (cause < 0 && cause != -NLE_NODEV)
		return err_set(e, 0, "cannot remove %s: %s", name, nl_geterror(cause));
	return 0;
}

int links_change(const struct links *links, const struct link *link, bool up, const char *alias,
		 struct err *e)
{
	const struct link_attribute named = { IFLA_IFALIAS, alias, alias ? strlen(alias) : 0 };
	const int cause = send_change(links, RTM_SETLINK, setting_up(link, up), &named, 1);

	return cause < 0 ? err_set(e, 0, "cannot set %s %s: %s", link->name, up ? "up" : "down",
				   nl_geterror(cause))
			 : 0;
}

json_t *links_offloads(const struct links *links, const char *name)
{
	static const struct {
		const char *name;
		uint32_t command;
	} features[] = {
		{ "rx_checksum", ETHTOOL_GRXCSUM },
		{ "tx_checksum", ETHTOOL_GTXCSUM },
		{ "scatter_gather", ETHTOOL_GSG },
		{ "tso", ETHTOOL_GTSO },
		{ "gso", ETHTOOL_GGSO },
		{ "gro", ETHTOOL_GGRO },
	};
	scoped_json json_t *offloads = json_build("{}");

	for (size_t i = 0; i < ARRAY_LEN(features); i++) {
		struct ethtool_value value = { .cmd = features[i].command };
		struct ifreq request = { .ifr_data = &value };

		TEXT_PUT(request.ifr_name, "%s", name);
		if (ioctl(nl_socket_get_fd(links->queries), SIOCETHTOOL, &request) < 0)
			return NULL;
		json_put(offloads, features[i].name, json_boolean(value.data));
	}
	return json_incref(offloads);
}
