#include "firewall/kernel/tc_xdp_check.h"

#include <errno.h>
#include <libmnl/libmnl.h>
#include <linux/bpf.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/io.h"
#include "firewall/netlink.h"

/* Newer than Debian 12's headers. */
#define ATTACH_TCX_INGRESS 46

/* Each classifier nests its actions differently, but all of them spell an action's kind out. */
static void on_filter(const struct nlmsghdr *message, void *found)
{
	if (memmem(message, message->nlmsg_len, "mirred", sizeof("mirred")))
		*(const char **)found = "a tc filter that redirects or mirrors";
	else if (memmem(message, message->nlmsg_len, "bpf", sizeof("bpf")))
		*(const char **)found = "a tc filter with a BPF program";
}

static void on_link(const struct nlmsghdr *message, void *found)
{
	if (message->nlmsg_type == RTM_NEWLINK &&
	    netlink_number(
		    netlink_nested(netlink_attribute(message, sizeof(struct ifinfomsg), IFLA_XDP),
				   IFLA_XDP_ATTACHED)))
		*(const char **)found = "an XDP program";
}

static bool has_tcx_program(int index)
{
	union bpf_attr query;

	memset(&query, 0, sizeof(query));
	query.query.target_fd = (uint32_t)index;
	query.query.attach_type = ATTACH_TCX_INGRESS;
	return syscall(SYS_bpf, BPF_PROG_QUERY, &query, sizeof(query)) == 0 &&
	       query.query.prog_cnt > 0;
}

int tc_xdp_check(int index, const char *name, struct err *e)
{
	_Alignas(struct nlmsghdr) char buffer[128];
	struct nlmsghdr *request = mnl_nlmsg_put_header(buffer);
	scoped_fd int socket = netlink_open(NETLINK_ROUTE, 0);
	const char *found = has_tcx_program(index) ? "a tcx program" : NULL;

	request->nlmsg_type = RTM_GETTFILTER;
	*(struct tcmsg *)mnl_nlmsg_put_extra_header(request, sizeof(struct tcmsg)) =
		(struct tcmsg){ .tcm_ifindex = index,
				.tcm_parent = TC_H_MAKE(TC_H_CLSACT, TC_H_MIN_INGRESS) };
	/* A kernel without tc has no filters either. */
	if (socket < 0 ||
	    (netlink_dump(socket, request, on_filter, &found) < 0 && errno != EOPNOTSUPP))
		return err_set(e, errno, "cannot list the tc filters of %s", name);
	request = mnl_nlmsg_put_header(buffer);
	request->nlmsg_type = RTM_GETLINK;
	request->nlmsg_flags = NLM_F_REQUEST;
	*(struct ifinfomsg *)mnl_nlmsg_put_extra_header(request, sizeof(struct ifinfomsg)) =
		(struct ifinfomsg){ .ifi_index = index };
	if (send(socket, request, request->nlmsg_len, 0) < 0 ||
	    !netlink_drain(socket, on_link, &found))
		return err_set(e, errno, "cannot look at %s", name);
	return found ? err_set(e, 0,
			       "%s has %s, which runs before any rule; remove it, or contain "
			       "another link",
			       name, found)
		     : 0;
}
