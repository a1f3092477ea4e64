#include "firewall/kernel/tc_xdp_check.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <libmnl/libmnl.h>
#include <linux/pkt_cls.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>

#include "core/io.h"
#include "core/linux.h"
#include "core/mem.h"
#include "core/text.h"
#include "firewall/netlink.h"

/* Gone from Debian 13's. */
#define RSVP_ACTIONS 6
#define TCINDEX_ACTIONS 7

/* Each classifier has its own number for its list of actions. Linux 6.3 dropped the last three. */
static const struct {
	const char *kind;
	uint16_t actions;
} classifiers[] = {
	{ "basic", TCA_BASIC_ACT },     { "cgroup", TCA_CGROUP_ACT },
	{ "flow", TCA_FLOW_ACT },       { "flower", TCA_FLOWER_ACT },
	{ "fw", TCA_FW_ACT },           { "matchall", TCA_MATCHALL_ACT },
	{ "route", TCA_ROUTE4_ACT },    { "u32", TCA_U32_ACT },
	{ "rsvp", RSVP_ACTIONS },       { "rsvp6", RSVP_ACTIONS },
	{ "tcindex", TCINDEX_ACTIONS },
};

static const char *danger_of(const char *kind)
{
	if (text_equal(kind, "mirred"))
		return "a tc filter that redirects or mirrors";
	if (text_equal(kind, "bpf"))
		return "a tc filter with a BPF program";
	/* TEE is one of them. */
	if (text_equal(kind, "xt") || text_equal(kind, "ipt"))
		return "a tc filter with an iptables target";
	return NULL;
}

static const char *danger_among(const struct nlattr *actions)
{
	const char *danger = NULL;

	for (const struct nlattr *at = NULL; !danger && (at = netlink_next(actions, at));)
		danger = danger_of(netlink_text(netlink_nested(at, TCA_ACT_KIND)));
	return danger;
}

static const char *danger_in(const struct nlmsghdr *filter, uint32_t own_program)
{
	const char *kind = netlink_text(netlink_attribute(filter, sizeof(struct tcmsg), TCA_KIND));
	const struct nlattr *options = netlink_attribute(filter, sizeof(struct tcmsg), TCA_OPTIONS);
	const struct nlattr *id = netlink_nested(options, TCA_BPF_ID);

	/* A priority's heading has no options, and its filters follow. */
	if (text_equal(kind, "bpf") && (!options || (id && mnl_attr_get_u32(id) == own_program &&
						     !netlink_nested(options, TCA_BPF_ACT))))
		return NULL;
	for (size_t i = 0; i < ARRAY_LEN(classifiers); i++) {
		if (text_equal(kind, classifiers[i].kind))
			return danger_among(netlink_nested(options, classifiers[i].actions));
	}
	return danger_of(kind) ? danger_of(kind) : "a tc filter of an unknown kind";
}

struct search {
	uint32_t own_program;
	const char *found;
};

static void on_filter(const struct nlmsghdr *message, void *context)
{
	struct search *search = context;

	if (!search->found && message->nlmsg_type == RTM_NEWTFILTER)
		search->found = danger_in(message, search->own_program);
}

static void on_link(const struct nlmsghdr *message, void *found)
{
	if (message->nlmsg_type == RTM_NEWLINK &&
	    netlink_number(
		    netlink_nested(netlink_attribute(message, sizeof(struct ifinfomsg), IFLA_XDP),
				   IFLA_XDP_ATTACHED)))
		*(const char **)found = "an XDP program";
}

static bool has_other_tcx_program(int index, uint32_t own_program)
{
	uint32_t first = 0;
	uint32_t count = 1;

	if (bpf_prog_query(index, ATTACH_TCX_INGRESS, 0, NULL, &first, &count) < 0)
		return errno == ENOSPC;
	return count > 0 && first != own_program;
}

int tc_xdp_check(int index, const char *name, uint32_t own_program, struct err *e)
{
	_Alignas(struct nlmsghdr) char buffer[128];
	struct nlmsghdr *request = mnl_nlmsg_put_header(buffer);
	scoped_fd int socket = netlink_open(NETLINK_ROUTE, 0);
	struct search search = { own_program, has_other_tcx_program(index, own_program)
						      ? "a tcx program"
						      : NULL };

	request->nlmsg_type = RTM_GETTFILTER;
	*(struct tcmsg *)mnl_nlmsg_put_extra_header(request, sizeof(struct tcmsg)) =
		(struct tcmsg){ .tcm_ifindex = index,
				.tcm_parent = TC_H_MAKE(TC_H_CLSACT, TC_H_MIN_INGRESS) };
	/* A kernel without tc has no filters either. */
	if (socket < 0 ||
	    (netlink_dump(socket, request, on_filter, &search) < 0 && errno != EOPNOTSUPP))
		return err_set(e, errno, "cannot list the tc filters of %s", name);
	request = mnl_nlmsg_put_header(buffer);
	request->nlmsg_type = RTM_GETLINK;
	request->nlmsg_flags = NLM_F_REQUEST;
	*(struct ifinfomsg *)mnl_nlmsg_put_extra_header(request, sizeof(struct ifinfomsg)) =
		(struct ifinfomsg){ .ifi_index = index };
	if (send(socket, request, request->nlmsg_len, 0) < 0 ||
	    !netlink_drain(socket, on_link, &search.found))
		return err_set(e, errno, "cannot look at %s", name);
	return search.found
		       ? err_set(e, 0,
				 "%s has %s, which runs before any rule; remove it, or contain "
				 "another link",
				 name, search.found)
		       : 0;
}
