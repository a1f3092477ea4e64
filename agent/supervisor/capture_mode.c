#include "agent/supervisor/capture_mode.h"

#include "agent/host/rules_record.h"
#include "core/clock.h"
#include "core/linux.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "firewall/compile/compile.h"
#include "firewall/kernel/batch.h"
#include "firewall/kernel/forward_check.h"
#include "firewall/kernel/snapshot.h"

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
	return closed_tap_clear_programs(&inputs->links, &taps, e);
}

struct load_job {
	struct program_request request;
	struct inline_program program;
};

/* A failure shows when the NIC tries for itself. */
static void load_program(void *data)
{
	struct load_job *job = data;

	if (inline_program_load(&job->program, &job->request, ERR_IGNORED) < 0)
		inline_program_close(&job->program);
}

static void free_load_job(void *data)
{
	inline_program_close(&((struct load_job *)data)->program);
	free(data);
}

void capture_mode_begin(struct capture_setup *setup, const struct spec *spec)
{
	/* A filter is compiled only later. */
	if (!capture_mode_wants_inline(spec) || spec->filter)
		return;
	struct load_job *job = mem_zeroed(1, sizeof(*job));

	job->request = nic_inline_request(spec, &(struct filter){ 0 }, RECORDED_PRIORITY);
	background_start(&setup->loader, load_program, job);
}

void capture_mode_close(struct capture_setup *setup)
{
	background_close(&setup->loader, free_load_job);
	if (setup->has_nft)
		io_close(&setup->nft);
}

static int open_run(struct capture_setup *setup, struct inline_run *run, struct err *e)
{
	*run = (struct inline_run){ .recorded_priority = RECORDED_PRIORITY };
	setup->has_nft = true;
	setup->nft = nft_open(e);
	if (setup->nft < 0 || forward_check(setup->nft, e) < 0)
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
	struct capture_setup setup = { 0 };
	struct inline_run run;
	const int result =
		open_run(&setup, &run, e) < 0 ? -1 : try_program(&run, LOOPBACK_INDEX, e);

	egress_link_close(&run.egress);
	capture_mode_close(&setup);
	return result;
}

static int open_in_line(struct capture_setup *setup, struct inputs *inputs, struct err *e)
{
	struct inline_run *run = &inputs->in_line;
	int result = open_run(setup, run, e);
	scoped_free struct load_job *job = background_take(&setup->loader, NEVER);

	if (job)
		run->first = job->program;
	/* A NIC that is plugged in later has to do as the run does. */
	if (result == 0 && !inputs->spec->nic_count)
		result = try_program(run, 0, e);
	if (result == 0)
		result = inputs_open_nics(inputs, e);
	inline_program_close(&run->first);
	return result;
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

static int open_nics(struct capture_setup *setup, struct inputs *inputs, const struct spool *spool,
		     struct err *e)
{
	const struct spec *spec = inputs->spec;

	if (spec->policy && clear_taps(inputs, spool, e) < 0)
		return -1;
	if (!capture_mode_wants_inline(spec))
		return open_passively(inputs, capture_mode_reason(spec), e);
	TEXT_PUT(inputs->capture_reason, "%s", capture_mode_reason(spec));
	if (open_in_line(setup, inputs, e) == 0)
		return 0;
	if (e->status == STATUS_USAGE)
		return -1;
	if (spec->capture == CAPTURE_INLINE)
		return err_wrap(e, "cannot record in line, as capture = inline demands");
	return open_passively(inputs, e->text, e);
}

int capture_mode_open(struct capture_setup *setup, struct inputs *inputs, const struct spool *spool,
		      struct err *e)
{
	if (capture_mode_check(inputs->spec, e) < 0 || inputs_listen(inputs, e) < 0 ||
	    open_nics(setup, inputs, spool, e) < 0)
		return -1;
	return inputs_open_ports(inputs, e);
}
