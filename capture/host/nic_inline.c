#include "capture/host/nic_inline.h"

#include "capture/protocol.h"
#include "core/clock.h"

/* Long enough for whoever detached it to finish, and for the cut to be noted. */
#define REATTACH_DELAY (200 * MILLISECOND)
/* A hypervisor deletes the ingress qdisc and then adds its own, which fails if ours is back. */
#define QDISC_DELAY (2 * SECOND)

struct program_request nic_inline_request(const struct spec *spec, const struct filter *filter,
					  uint32_t recorded_priority)
{
	return (struct program_request){
		.ring_size = spec->ring_size,
		.snaplen = snaplen_of(spec),
		.filter = filter->code,
		.filter_len = spec->filter ? filter->len : 0,
		.recorded_priority = recorded_priority,
		.hold_verdict = tap_hook_hold_verdict(),
	};
}

int nic_inline_open(struct nic_inline *nic, struct inline_run *run, uint32_t number,
		    const struct spec *spec, const struct filter *filter, struct err *e)
{
	const struct program_request request =
		nic_inline_request(spec, filter, run->recorded_priority);

	*nic = (struct nic_inline){ run, number, run->first };
	run->first = (struct inline_program){ 0 };
	if (!nic->program.object && inline_program_load(&nic->program, &request, e) < 0)
		return -1;
	return egress_link_attach(&run->egress, &nic->program, number, e);
}

void nic_inline_close(struct nic_inline *nic)
{
	tap_hook_detach(&nic->hook);
	inline_program_close(&nic->program);
	nic->run = NULL;
}

int nic_inline_attach(struct nic_inline *nic, int link, struct err *e)
{
	nic->link = link;
	nic->program.state->link = (uint32_t)link;
	const int result = tap_hook_attach(&nic->hook, &nic->program, link, true, e);

	nic->detached_since = result < 0 ? clock_steady() : 0;
	return result;
}

void nic_inline_detach(struct nic_inline *nic)
{
	nic->link = 0;
	nic->program.state->link = 0;
	nic->detached_since = 0;
	tap_hook_detach(&nic->hook);
}

bool nic_inline_is_attached(const struct nic_inline *nic)
{
	return tap_hook_is_attached(&nic->hook, &nic->program) &&
	       egress_link_is_attached(&nic->run->egress, &nic->program, nic->number);
}

bool nic_inline_reattach(struct nic_inline *nic)
{
	const int64_t waited = clock_steady() - nic->detached_since;

	if (waited < REATTACH_DELAY ||
	    egress_link_attach(&nic->run->egress, &nic->program, nic->number, ERR_IGNORED) < 0)
		return false;
	if (!tap_hook_is_attached(&nic->hook, &nic->program) &&
	    tap_hook_attach(&nic->hook, &nic->program, nic->link, waited >= QDISC_DELAY,
			    ERR_IGNORED) < 0)
		return false;
	nic->detached_since = 0;
	return true;
}

void nic_inline_mute(const struct nic_inline *nic)
{
	__atomic_store_n(&nic->program.state->closed, true, __ATOMIC_SEQ_CST);
}

struct inline_counts nic_inline_count(const struct nic_inline *nic, enum direction direction)
{
	const volatile struct inline_state *state = nic->program.state;
	const uint64_t recorded = state->recorded[direction];
	const uint64_t held = state->held[direction];
	const uint64_t split = direction == TO_GUEST ? state->segments : 0;

	return (struct inline_counts){ recorded, held,
				       recorded + held + state->filtered[direction] + split };
}
