#include "agent/jobs/job.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "agent/jobs/run_settings.h"
#include "agent/supervisor/client.h"
#include "agent/supervisor/launch.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/process/confine.h"
#include "core/text.h"
#include "evidence/job_facts.h"

#define GUEST_POLL (20 * MILLISECOND)
#define SLOT_POLL (100 * MILLISECOND)
/* Beyond the timeout of the job that has it. */
#define SLOT_WAIT (10 * MINUTE)

static volatile sig_atomic_t cancelled;

static void on_signal(int number)
{
	(void)number;
	cancelled = 1;
}

void job_catch_signals(void)
{
	const struct sigaction action = { .sa_handler = on_signal, .sa_flags = SA_RESTART };
	struct sigaction hangup;

	sigaction(SIGTERM, &action, NULL);
	sigaction(SIGINT, &action, NULL);
	/* Under nohup a hang-up stays ignored. */
	if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
		sigaction(SIGHUP, &action, NULL);
	/* If it is ignored, as a caller may have left it, the kernel discards each status. */
	(void)signal(SIGCHLD, SIG_DFL);
}

bool job_is_cancelled(void)
{
	return cancelled;
}

static char *slot_name(const struct config_job *section, size_t number)
{
	if (section->profile.hypervisor == JOB_PROXMOX)
		return text_copy(section->profile.guests.items[number]);
	return number ? text_format("%s.%zu", section->run.name, number + 1)
		      : text_copy(section->run.name);
}

enum slot_state {
	SLOT_TAKEN,
	SLOT_HAS_JOB,
	SLOT_UNUSABLE, /* e says why */
};

static enum slot_state try_slot(struct slot *slot, const struct config *config,
				const struct spool *spool, const struct config_job *section,
				size_t number, struct err *e)
{
	const struct driver *driver = job_driver(section->profile.hypervisor);
	scoped_free char *name = slot_name(section, number);
	const int taken = slot_take(slot, config, spool, name, e);

	if (taken == 0)
		return SLOT_HAS_JOB;
	if (taken > 0 && (!slot->record || job_recover(slot, e) == 0)) {
		if (!run_lock_is_live(spool, name) && (!driver->is_idle || driver->is_idle(slot)))
			return SLOT_TAKEN;
		err_set(e, 0, "%s is running or locked, and not for a job", name);
	}
	slot_release(slot);
	return SLOT_UNUSABLE;
}

/* Returns the number of the first guest that is idle, or -1. */
static int take_slot(struct slot *slot, const struct config *config, const struct spool *spool,
		     const struct config_job *section, struct err *e)
{
	const int64_t deadline = clock_steady() + section->profile.timeout + SLOT_WAIT;
	bool worth_waiting = true;

	err_set(e, 0, "other jobs have them all");
	for (; worth_waiting && !cancelled && clock_steady() < deadline; clock_sleep(SLOT_POLL)) {
		worth_waiting = false;
		for (size_t i = 0; i < job_profile_guest_count(&section->profile); i++) {
			const enum slot_state state = try_slot(slot, config, spool, section, i, e);

			if (state == SLOT_TAKEN)
				return (int)i;
			worth_waiting |= state == SLOT_HAS_JOB;
		}
	}
	e->status = STATUS_LATER;
	return err_wrap(e, "no guest of %s is idle", section->run.name);
}

static json_t *describe(const struct slot *slot, const struct job_order *order,
			const struct run_id *id)
{
	const struct job_profile *p = &order->section->profile;
	const struct sample *sample = order->sample;
	const struct digest policy = job_policy_hash(slot->config, order->section);
	json_t *job = json_build("{ss ss ss sn ss? ss ss so so so}", "id", id->text, "profile",
				 order->section->run.name, "hypervisor",
				 job_hypervisor_names[p->hypervisor], "image_sha256",
				 "policy_sha256", *policy.hex ? policy.hex : NULL, "sample_sha256",
				 sample->sha256.hex, "sample_name", sample->name, "sample_bytes",
				 json_count(sample->size), "command", json_text(p->command),
				 "timeout_seconds", json_count((uint64_t)(p->timeout / SECOND)));

	job_set_outcome(job, JOB_UNFINISHED, NULL);
	job_set_stage(job, STAGE_PREPARING);
	json_merge(job, json_build("{sn sn sb sn s[] si}", "guest_milliseconds", "exit_status",
				   "command_timed_out", false, "results_sha256", "results",
				   "results_left_out", 0));
	return job;
}

static int begin(struct slot *slot, const struct job_order *order, const struct config *run_config,
		 struct err *e)
{
	scoped_spec struct spec spec;
	struct run_id id;

	spec_init(&spec);
	if (config_apply(run_config, slot->name, &spec, e) < 0 || spool_new_id(&id, e) < 0)
		return -1;
	return slot_begin(slot,
			  json_build("{so sO so sb ss}", "job", describe(slot, order, &id),
				     "labels", spec.labels, "on_sealed", json_text(spec.on_sealed),
				     "queued", order->take_request != NULL, "fingerprint",
				     job_fingerprint(slot->config, order->section).hex),
			  e);
}

static int make_disks(const struct job_guest *g, const struct sample *sample, struct err *e)
{
	/* Whole sectors, or the guest would see more than is read. */
	const uint64_t size = g->profile->results_size / KIB * KIB;
	scoped_fd int in = slot_make_file(g->slot, SLOT_SAMPLE, e);
	scoped_fd int out = in < 0 ? -1 : slot_make_file(g->slot, SLOT_RESULTS, e);

	if (out < 0 || sample_disk_write(in, sample, g->profile, e) < 0)
		return -1;
	return ftruncate(out, (off_t)size) < 0 ? err_set(e, errno, "cannot make the results disk")
					       : 0;
}

/* The policy that counts is the one that the supervisor has read, and put into the bundle. */
static int note_run(const struct slot *slot, struct err *e)
{
	scoped_json json_t *status = client_status(slot->spool, slot->name, CLIENT_TIMEOUT, e);

	if (!status)
		return -1;
	scoped_free char *path = io_absolute(json_get_text(status, "path"), "policy.conf");
	size_t len;
	scoped_free char *policy = io_slurp_at(AT_FDCWD, path, INI_FILE_MAX, &len);

	json_put(slot->record, "run", json_text(json_get_text(status, "run")));
	if (!policy)
		return err_set(e, errno, "cannot read %s", path);
	json_put(slot->job, "policy_sha256", json_text(digest_of(policy, len).hex));
	return 0;
}

static int arm(struct job_guest *g, struct err *e)
{
	const struct slot *slot = g->slot;
	struct spec *spec = &g->hook.spec;

	json_put(slot->job, "image_sha256", json_text(g->profile->image_sha256));
	TEXT_PUT(spec->name, "%s", slot->name);
	spec->job = json_deep_copy(slot->job);
	if (spec_finish(spec, e) < 0 || launch_detached(slot->spool, spec, e) < 0)
		return -1;
	return note_run(slot, e);
}

/* Returns the outcome, which stays open if the guest stopped by itself. */
static enum job_outcome await_guest(struct job_guest *g, const struct driver *driver,
				    int64_t deadline, struct err *e)
{
	for (int running; (running = driver->poll(g, e)) != 0; clock_sleep(GUEST_POLL)) {
		if (running < 0)
			return JOB_FAILED;
		if (clock_steady() >= deadline)
			return JOB_DEADLINE;
		if (cancelled || !run_lock_is_live(g->slot->spool, g->slot->name))
			return JOB_INTERRUPTED;
	}
	return JOB_UNFINISHED;
}

/* e is filled for JOB_FAILED. */
static enum job_outcome attempt(struct job_guest *g, const struct sample *sample, struct err *e)
{
	const struct driver *driver = job_driver(g->profile->hypervisor);
	const struct slot *slot = g->slot;

	if (make_disks(g, sample, e) < 0 || driver->prepare(g, e) < 0)
		return JOB_FAILED;
	if (cancelled)
		return JOB_INTERRUPTED;
	if (arm(g, e) < 0)
		return JOB_FAILED;
	const int64_t began = clock_steady();

	job_set_stage(slot->job, STAGE_BOOTING);
	if (slot_save(slot, e) < 0 || driver->start(g, e) < 0) {
		job_set_stage(slot->job, STAGE_PREPARING);
		return JOB_FAILED;
	}
	const enum job_outcome outcome = await_guest(g, driver, began + g->profile->timeout, e);

	json_put(slot->job, "guest_milliseconds",
		 json_count((uint64_t)((clock_steady() - began) / MILLISECOND)));
	return outcome;
}

int job_run(const struct config *config, const struct spool *spool, const struct job_order *order,
	    struct job_result *result, struct err *e)
{
	scoped_slot struct slot slot = { 0 };
	scoped_run_settings struct run_settings settings = { 0 };

	if (confine_check_capabilities(true, e) < 0 || spool_prepare(spool, e) < 0)
		return -1;
	const int number = take_slot(&slot, config, spool, order->section, e);

	if (number < 0)
		return -1;
	run_settings_make(&settings, config, order->section, (size_t)number, order->labels);
	if (begin(&slot, order, &settings.config, e) < 0)
		return -1;
	if (order->take_request)
		order->take_request(order->context);

	struct job_guest guest = { &slot, &order->section->profile, &settings.config,
				   .image.fd = -1 };
	const enum job_outcome outcome = attempt(&guest, order->sample, e);

	job_set_outcome(slot.job, outcome, outcome == JOB_FAILED ? e->text : NULL);
	const int ended = job_end(&guest, result, e);

	hook_free(&guest.hook);
	io_close(&guest.image.fd);
	return ended;
}
