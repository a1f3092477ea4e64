#include "capture/inline/tc.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/pkt_sched.h>
#include <netlink/route/classifier.h>
#include <netlink/route/qdisc.h>

#include "core/mem.h"

/* With the priority, it tells our filter from any other. */
#define OWN_HANDLE 0x74617077

static struct bpf_tc_hook hook_of(const struct tc_place *place)
{
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = place->link,
		    .attach_point = place->side == TC_INGRESS ? BPF_TC_INGRESS : BPF_TC_EGRESS);

	libbpf_set_print(NULL);
	return hook;
}

static struct rtnl_qdisc *describe_qdisc(const struct tc_place *place)
{
	struct rtnl_qdisc *qdisc = mem_must(rtnl_qdisc_alloc());

	rtnl_tc_set_ifindex(TC_CAST(qdisc), place->link);
	rtnl_tc_set_parent(TC_CAST(qdisc), TC_H_INGRESS);
	rtnl_tc_set_handle(TC_CAST(qdisc), TC_H_MAJ(TC_H_INGRESS));
	if (rtnl_tc_set_kind(TC_CAST(qdisc), place->side == TC_INGRESS ? "ingress" : "clsact") < 0)
		mem_must(NULL);
	return qdisc;
}

int tc_add_qdisc(const struct tc_place *place, struct err *e)
{
	struct nl_sock *socket = mem_must(nl_socket_alloc());
	struct rtnl_qdisc *qdisc = describe_qdisc(place);
	int cause = nl_connect(socket, NETLINK_ROUTE);

	if (cause == 0)
		cause = rtnl_qdisc_add(socket, qdisc, NLM_F_CREATE | NLM_F_EXCL);
	rtnl_qdisc_put(qdisc);
	nl_socket_free(socket);
	if (cause == 0 || cause == -NLE_EXIST)
		return 0;
	err_set(e, 0, "tc refuses a qdisc for the recording program: %s", nl_geterror(cause));
	e->code = cause == -NLE_NODEV ? ENODEV : 0;
	return -1;
}

int tc_attach(const struct tc_place *place, const struct inline_program *program, struct err *e)
{
	const struct bpf_tc_hook hook = hook_of(place);
	LIBBPF_OPTS(bpf_tc_opts, filter, .prog_fd = program->fd, .handle = OWN_HANDLE,
		    .priority = place->priority);

	if (bpf_tc_attach(&hook, &filter) < 0)
		return err_set(e, errno, "tc refuses the recording program at priority %u",
			       place->priority);
	return 0;
}

uint32_t tc_attached_id(const struct tc_place *place)
{
	const struct bpf_tc_hook hook = hook_of(place);
	LIBBPF_OPTS(bpf_tc_opts, filter, .handle = OWN_HANDLE, .priority = place->priority);

	return bpf_tc_query(&hook, &filter) == 0 ? filter.prog_id : 0;
}

/* An empty qdisc does no harm, so a failure is none either. The kernel spares a clsact. */
static void remove_empty_qdisc(const struct tc_place *place)
{
	struct nl_sock *socket = mem_must(nl_socket_alloc());
	struct rtnl_qdisc *qdisc = describe_qdisc(place);
	struct nl_cache *filters = NULL;

	if (nl_connect(socket, NETLINK_ROUTE) == 0 &&
	    rtnl_cls_alloc_cache(socket, place->link, TC_H_MAJ(TC_H_INGRESS), &filters) == 0 &&
	    nl_cache_is_empty(filters))
		rtnl_qdisc_delete(socket, qdisc);
	nl_cache_free(filters);
	rtnl_qdisc_put(qdisc);
	nl_socket_free(socket);
}

int tc_detach(const struct tc_place *place, struct err *e)
{
	const struct bpf_tc_hook hook = hook_of(place);
	LIBBPF_OPTS(bpf_tc_opts, filter, .handle = OWN_HANDLE, .priority = place->priority);

	if (!tc_attached_id(place))
		return 0;
	if (bpf_tc_detach(&hook, &filter) < 0 && errno != ENODEV)
		return err_set(e, errno, "cannot remove the recording program");
	if (place->side == TC_INGRESS)
		remove_empty_qdisc(place);
	return 0;
}
