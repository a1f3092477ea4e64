#include "capture/inline/tap_hook.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <linux/pkt_cls.h>

#include "capture/inline/tc.h"
#include "core/io.h"
#include "core/linux.h"
#include "core/log.h"
#include "core/mem.h"

#define TCX_PROGRAMS_MAX 64

static struct tc_place place_on(int link)
{
	return (struct tc_place){ link, TC_INGRESS, 1 };
}

static bool has_tcx(void)
{
	return bpf_prog_query(LOOPBACK_INDEX, ATTACH_TCX_INGRESS, 0, NULL, NULL,
			      &(uint32_t){ 0 }) == 0;
}

int32_t tap_hook_hold_verdict(void)
{
	return has_tcx() ? TC_ACT_SHOT : TC_ACT_STOLEN;
}

int tap_hook_attach(struct tap_hook *hook, const struct inline_program *program, int link,
		    bool may_add_qdisc, struct err *e)
{
	const struct tc_place place = place_on(link);
	struct tap_hook next = { link, has_tcx(), -1 };

	tap_hook_detach(hook);
	if (next.is_tcx) {
		next.tcx = bpf_link_create(program->fd, link, ATTACH_TCX_INGRESS, NULL);
		if (next.tcx < 0)
			return err_set(e, errno, "cannot attach the recording program");
	} else if ((may_add_qdisc && tc_add_qdisc(&place, e) < 0) ||
		   tc_attach(&place, program, e) < 0) {
		return -1;
	}
	*hook = next;
	return 0;
}

bool tap_hook_is_attached(const struct tap_hook *hook, const struct inline_program *program)
{
	const struct tc_place place = place_on(hook->link);
	uint32_t ids[TCX_PROGRAMS_MAX];
	uint32_t count = ARRAY_LEN(ids);

	if (!hook->link)
		return false;
	if (!hook->is_tcx)
		return tc_attached_id(&place) == program->id;
	if (bpf_prog_query(hook->link, ATTACH_TCX_INGRESS, 0, NULL, ids, &count) < 0)
		return false;
	for (uint32_t i = 0; i < count; i++) {
		if (ids[i] == program->id)
			return true;
	}
	return false;
}

void tap_hook_detach(struct tap_hook *hook)
{
	struct err e;

	if (hook->is_tcx)
		io_close(&hook->tcx);
	else if (hook->link && tap_hook_clear(hook->link, &e) < 0)
		log_error(&e);
	*hook = (struct tap_hook){ 0 };
}

int tap_hook_clear(int link, struct err *e)
{
	const struct tc_place place = place_on(link);

	return tc_detach(&place, e);
}
