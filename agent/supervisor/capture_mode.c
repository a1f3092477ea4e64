#include "agent/supervisor/capture_mode.h"

#include "agent/host/rules_record.h"
#include "core/clock.h"
#include "core/text.h"
#include "core/units.h"
#include "firewall/compile/compile.h"
#include "firewall/kernel/batch.h"
#include "firewall/kernel/forward_check.h"
#include "firewall/kernel/snapshot.h"

#define LOOPBACK_INDEX 1

bool capture_mode_wants_inline(const struct spec *spec)
{
	return spec->policy && spec->capture != CAPTURE_PASSIVE;
}

const char *capture_mode_reason(const struct spec *spec)
{
	if (spec->capture != CAPTURE_AUTO)
		return spec->capture == CAPTURE_INLINE ? "capture = inline" : "capture = passive";
	return spec->policy ? "the run has a policy, and the kernel allows it"
			    : "the run has no policy";
}

int capture_mode_check(const struct spec *spec, struct err *e)
{
	if (spec->capture != CAPTURE_INLINE || spec->policy)
		return 0;
	return err_usage(e, "capture = inline needs a policy, whose rules hold back what is not "
			    "recorded; give one, or use capture = auto");
}

/* A killed run's program would hold every frame of the taps that this run takes over. */
static int clear_taps(const struct inputs *inputs, const struct spool *spool, struct err *e)
{
	const struct spec *spec = inputs->spec;
	scoped_names struct names taps = { 0 };

	for (size_t i = 0; i < spec->nic_count; i++)
		names_add(&taps, spec->nics[i].name);
	if (rules_record_check_free(spool, spec->name, &taps, e) < 0)
		return -1;
	for (size_t i = 0; i < taps.count; i++) {
		struct link link;
		const int found = links_query(&inputs->links, 0, taps.items[i], &link, e);

		if (found < 0 || (found && tap_hook_clear(link.index, e) < 0))
			return -1;
	}
	return 0;
}

static int open_run(struct inline_run *run, struct err *e)
{
	scoped_fd int nft = nft_open(e);

	run->recorded_priority = RECORDED_PRIORITY;
	if (nft < 0 || forward_check(nft, e) < 0)
		return -1;
	return egress_link_open(&run->egress, e);
}

static int try_program(struct inline_run *run, int link, struct err *e)
{
	struct nic_inline nic;
	int result = nic_inline_open(&nic, run, 0, &(struct spec){ .ring_size = MIB },
				     &(struct filter){ 0 }, e);

	if (result == 0 && link)
		result = nic_inline_attach(&nic, link, e);
	nic_inline_close(&nic);
	return result;
}

int capture_mode_try(struct err *e)
{
	struct inline_run run = { 0 };
	const int result = open_run(&run, e) < 0 ? -1 : try_program(&run, LOOPBACK_INDEX, e);

	egress_link_close(&run.egress);
	return result;
}

static int open_in_line(struct inputs *inputs, struct err *e)
{
	if (open_run(&inputs->in_line, e) < 0)
		return -1;
	/* A NIC that is plugged in later has to do as the run does. */
	if (!inputs->spec->nic_count && try_program(&inputs->in_line, 0, e) < 0)
		return -1;
	return inputs_open_nics(inputs, e);
}

static int open_passively(struct inputs *inputs, const char *reason, struct err *e)
{
	TEXT_PUT(inputs->capture_reason, "%s", reason);
	inputs_close_nics(inputs);
	/* The lease runs on, and nothing else keeps a frame from passing. */
	if (inputs->spec->policy)
		inputs->shared->limits.open_after_death = LEASE_MAX_MS * MILLISECOND;
	return inputs_open_nics(inputs, e);
}

static int open_nics(struct inputs *inputs, const struct spool *spool, struct err *e)
{
	const struct spec *spec = inputs->spec;

	if (spec->policy && clear_taps(inputs, spool, e) < 0)
		return -1;
	if (!capture_mode_wants_inline(spec))
		return open_passively(inputs, capture_mode_reason(spec), e);
	TEXT_PUT(inputs->capture_reason, "%s", capture_mode_reason(spec));
	if (open_in_line(inputs, e) == 0)
		return 0;
	if (e->status == STATUS_USAGE)
		return -1;
	if (spec->capture == CAPTURE_INLINE)
		return err_wrap(e, "cannot record in line, as capture = inline demands");
	return open_passively(inputs, e->text, e);
}

int capture_mode_open(struct inputs *inputs, const struct spool *spool, struct err *e)
{
	if (capture_mode_check(inputs->spec, e) < 0 || inputs_listen(inputs, e) < 0 ||
	    open_nics(inputs, spool, e) < 0)
		return -1;
	return inputs_open_ports(inputs, e);
}
