#include "agent/supervisor/supervisor.h"

#include <errno.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "agent/host/action.h"
#include "agent/host/facts.h"
#include "agent/host/guest_liveness.h"
#include "agent/host/netns.h"
#include "agent/host/on_sealed.h"
#include "agent/host/saved_spec.h"
#include "agent/supervisor/backup_start.h"
#include "agent/supervisor/client.h"
#include "agent/supervisor/priority.h"
#include "agent/supervisor/recover.h"
#include "agent/supervisor/requests.h"
#include "agent/supervisor/rollover.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/seal.h"
#include "selfcheck/kept_plan.h"

#define TICKS_PER_READING 4
#define CHECKPOINT_PAUSE SECOND
#define CHECKPOINT_INTERVAL (10 * SECOND)
#define COMMAND_POLL (10 * MILLISECOND)
#define CLOCK_STEP_MIN (100 * MILLISECOND)

static void reap_children(struct run *run)
{
	int status;

	for (pid_t pid; (pid = child_reap_other(&status)) > 0;)
		command_reaped(&run->command, pid, status);
	if (run->command.exited)
		run_end(run, END_COMMAND_EXIT);
}

static void on_signal(void *context)
{
	struct run *run = context;
	struct signalfd_siginfo info;

	if (read(run->signals, &info, sizeof(info)) != sizeof(info))
		return;
	if (info.ssi_signo == SIGCHLD)
		reap_children(run);
	else
		run_end(run, END_SIGNAL);
}

static int catch_signals(struct run *run, struct err *e)
{
	struct sigaction hangup;
	sigset_t caught;

	sigemptyset(&caught);
	sigaddset(&caught, SIGCHLD);
	sigaddset(&caught, SIGINT);
	sigaddset(&caught, SIGTERM);
	/* Under nohup a hang-up stays ignored. */
	if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
		sigaddset(&caught, SIGHUP);
	sigset_t blocked = caught;

	sigaddset(&blocked, SIGPIPE);
	sigaddset(&blocked, SIGXFSZ);
	if (signal(SIGCHLD, SIG_DFL) == SIG_ERR || sigprocmask(SIG_BLOCK, &blocked, NULL) < 0 ||
	    (run->signals = signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK)) < 0)
		return err_set(e, errno, "cannot catch signals");
	run->signals_watch = (struct watch){ on_signal, run };
	return loop_add(&run->loop, run->signals, &run->signals_watch, e);
}

int supervisor_take_lock(struct run_lock *lock, const struct spool *spool, const char *name,
			 bool live, struct err *e)
{
	const int taken =
		client_is_live(spool, name) ? 0 : run_lock_take(lock, spool, name, live, e);

	if (taken == 0)
		err_set(e, 0,
			"%s is already being recorded; end that run with 'tapwitness stop %s', or "
			"use another name",
			name, name);
	return taken > 0 ? 0 : -1;
}

static int take_name(struct run *run, struct err *e)
{
	const struct spec *spec = run->spec;

	if (supervisor_take_lock(&run->lock, run->spool, spec->name, true, e) < 0)
		return -1;
	/* An old bundle that cannot be repaired must not keep a new run from starting. */
	if (recover_locked(run->spool, spec->name, &run->lock, NULL, e) < 0)
		log_error(e);
	return rules_record_retire(run->spool, spec->name, &run->lock, spec->policy ? spec : NULL,
				   spec->observes, e);
}

static int open_bundle(struct run *run, struct err *e)
{
	capture_mode_begin(&run->capture, run->spec);
	run->key = key_load_host(run->spool, e);
	if (!run->key || disk_share_open(&run->disk, run->spool, run->spec, e) < 0 ||
	    facts_create_bundle(&run->bundle, run->spool, run->spec, run->lock.dir,
				run->disk.limits.min_free, NULL, e) < 0)
		return -1;
	kept_plan_seal(run->spool, run->spec->name, &run->bundle);
	return 0;
}

/* This ends, since a gateway that is busy has a deadline. */
static void await_gateway(struct run *run)
{
	while (gateway_process_is_busy(&run->containment.gateway)) {
		loop_step(&run->loop, clock_steady() + RECORDING_TICK);
		recording_tick(&run->recording);
	}
}

static int start_recording(struct run *run, struct err *e)
{
	struct recording *recording = &run->recording;
	const int writer_lock = run_lock_for_writer(&run->lock, e);

	if (writer_lock < 0 ||
	    recording_open(recording, run->spec, &run->disk.limits, writer_lock, e) < 0)
		return -1;
	inputs_init(&run->inputs, run->spec, &run->bundle, recording->shared, &run->loop);
	if (recording_start(recording, &run->inputs, e) < 0 ||
	    capture_mode_open(&run->capture, &run->inputs, run->spool, e) < 0 ||
	    containment_prepare(&run->containment, run->spool, &run->lock, &run->inputs,
				&recording->recorder, e) < 0)
		return -1;
	await_gateway(run);
	/* The gateway's log needs its room before the rules send it anything. */
	run_share_disk(run);
	recording_arm(recording);
	/*
	 * The rules come after all that bad input can fail, so that such a start leaves a running
	 * guest as it was. The journal comes before the loop gives the recorder its first file.
	 */
	if (containment_install(&run->containment, run->spool, e) < 0 || run_save(run, e) < 0)
		return -1;
	/* Only now has the bundle its copies of the policy and the rules, which may be large. */
	disk_share_add_bundle(&run->disk, run->bundle.path);
	run_share_disk(run);
	while (recording->state == RECORDING_ARMING) {
		loop_step(&run->loop, clock_sooner(clock_steady() + RECORDING_TICK,
						   inputs_connect(&run->inputs, false)));
		recording_update(recording);
		recording_tick(recording);
	}
	*e = recording->failure;
	return recording->state == RECORDING_LIVE ? 0 : -1;
}

/* The steady time at which the run's timeout ends it, or NEVER. */
static int64_t deadline_of(const struct run *run)
{
	const struct spec *spec = run->spec;

	if (!spec->timeout || spec->guest.paused_for_backup)
		return NEVER;
	return clock_after(run->timeout_from, spec->timeout);
}

/* The deadline goes with the first lease, since the loop may be stuck from then on. */
static int open_network(struct run *run, struct err *e)
{
	run->armed_at = run->bundle_since = run->checkpoint_at = clock_steady();
	run->timeout_from = run->spec->saved_as ? run->spec->saved_at : run->armed_at;
	return containment_advance(&run->containment, false, deadline_of(run), e);
}

/* Whoever waits in "stop" hears last, when the name is free for the next run. */
static void release_run(struct run *run, const json_t *reply, const struct err *failure)
{
	definition_watch_close(&run->definition);
	hotplug_close(&run->hotplug);
	disk_share_close(&run->disk);
	containment_close(&run->containment);
	recording_close(&run->recording);
	inputs_close(&run->inputs);
	capture_mode_close(&run->capture);
	bundle_close(&run->bundle);
	run_lock_release(&run->lock);
	control_finish(&run->control, reply, failure);
	io_close(&run->signals);
	loop_close(&run->loop);
	key_release(&run->key);
	json_decref(run->rollover_request);
	free(run);
}

struct run *supervisor_arm(const struct spool *spool, struct spec *spec, char *const *command,
			   struct err *e)
{
	struct run *run = mem_zeroed(1, sizeof(*run));

	run->spec = spec;
	run->spool = spool;
	run->signals = run->loop.epoll = -1;
	run->command.argv = command;
	if (containment_load(&run->containment, spec, e) < 0 ||
	    (spec->netns && netns_enter(spec->netns, e) < 0) || loop_open(&run->loop, e) < 0 ||
	    take_name(run, e) < 0 || catch_signals(run, e) < 0 || open_bundle(run, e) < 0 ||
	    start_recording(run, e) < 0 ||
	    control_open(&run->control, &run->lock, &run->loop, requests_handle, run, e) < 0 ||
	    open_network(run, e) < 0) {
		containment_end(&run->containment, false);
		bundle_discard(&run->bundle);
		release_run(run, NULL, e);
		return NULL;
	}
	hotplug_init(&run->hotplug, spec, spool, &run->inputs, &run->containment);
	definition_watch_init(&run->definition, &spec->guest, &run->inputs,
			      spec->policy ? &run->containment.handles : NULL);
	if (!spec->guest.paused_for_backup)
		spool_note_start(spool, spec->name, true);
	seal_note_open(&run->bundle, run->key, LEDGER_ARMED);
	run->ledger_is_unsynced = true;
	priority_set(PRIORITY_TAPS);
	run->tick_at = run->armed_at + RECORDING_TICK;
	run->clock_offset = clock_wall() - clock_steady();
	bundle_event(&run->bundle, "armed", NULL);
	return run;
}

static void notice_clock_step(struct run *run)
{
	const int64_t offset = clock_wall() - clock_steady();

	if (llabs(offset - run->clock_offset) >= CLOCK_STEP_MIN)
		bundle_event(&run->bundle, "clock_step",
			     json_build("{sI}", "milliseconds",
					(json_int_t)((offset - run->clock_offset) / MILLISECOND)));
	run->clock_offset = offset;
}

static void tick(struct run *run)
{
	const int64_t now = clock_steady();
	const int64_t unsaved = now - run->checkpoint_at;
	struct err e;

	run->tick_at = now + RECORDING_TICK;
	recording_tick(&run->recording);
	inputs_poll(&run->inputs, ++run->ticks % TICKS_PER_READING == 0);
	notice_clock_step(run);
	run_share_disk(run);
	/* First, so that a tap which was announced is not taken for a stray one. */
	hotplug_read_links(&run->hotplug);
	definition_watch_advance(&run->definition);
	backup_start_advance(run);
	/* Not while a tap is awaited, as the sync would delay the bind. */
	if (!inputs_awaiting(&run->inputs) &&
	    unsaved >= (run->bundle.changed ? CHECKPOINT_PAUSE : CHECKPOINT_INTERVAL) &&
	    run_save(run, &e) < 0)
		log_error(&e);
}

/* Whether the time has come. If not, lowers *next to it. */
static bool is_time(int64_t since, int64_t duration, int64_t *next)
{
	if (since != NEVER && clock_steady() < since + duration)
		*next = clock_sooner(*next, since + duration);
	return since != NEVER && clock_steady() >= since + duration;
}

static enum end_reason reason_to_end(const struct run *run, int64_t *next)
{
	const struct spec *spec = run->spec;
	const bool guarded = guest_is_guarded(&spec->guest);
	const bool arrived = inputs_arrived(&run->inputs);

	if (is_time(deadline_of(run), 0, next))
		return END_DEADLINE;
	if (!(arrived ? is_time(inputs_gone_since(&run->inputs), spec->grace, next)
		      : is_time(run->armed_at, spec->wait, next)))
		return END_NONE;
	/* A slow start, an unplugged NIC and a container's reboot look like this for a while. */
	if (guarded ? !guest_is_stopped(&spec->guest, arrived) : guest_has_process(&spec->guest))
		return END_NONE;
	return inputs_awaiting(&run->inputs) ? END_NO_INTERFACE : END_INTERFACE_GONE;
}

/* Without rules that hold, the taps are closed at once. */
static void keep_contained(struct run *run)
{
	struct err e;

	if (containment_advance(&run->containment, run->end, deadline_of(run), &e) == 0)
		return;
	log_error(&e);
	containment_end(&run->containment, false);
	run_end(run, END_FIREWALL_FAILED);
}

/* Does whatever is due, and returns the steady time at which to look again. */
static int64_t advance(struct run *run)
{
	const struct spec *spec = run->spec;
	struct recording *recording = &run->recording;
	int64_t next = NEVER;

	recording_advance(recording);
	/* A console's descriptor must not be replaced before the next recorder has had it. */
	if (recording->state != RECORDING_FINISHING && !recording->salvaging)
		next = inputs_connect(&run->inputs, false);
	recording_update(recording);
	if (clock_steady() >= run->tick_at)
		tick(run);
	const enum end_reason reason = run->end ? END_NONE : reason_to_end(run, &next);

	if (reason)
		run_end(run, reason);
	keep_contained(run);
	hotplug_advance(&run->hotplug, run->end);
	if (reason == END_DEADLINE)
		action_start("on_deadline", spec->on_deadline,
			     spec->guest.name ? spec->guest.name : spec->name, NULL);
	rollover_advance(run);
	control_advance(&run->control);
	/* Recording goes on while COMMAND ends, since its guest may have last words. */
	if (run->end && !command_end(&run->command, spec->kill_after))
		next = clock_sooner(next, clock_steady() + COMMAND_POLL);
	else if (run->end && recording_can_cut(recording))
		recording_cut(recording, true);
	return recording->state == RECORDING_BROKEN ? 0 : clock_sooner(next, run->tick_at);
}

static void start_command(struct run *run)
{
	struct err e;

	if (!run->command.argv || run->end)
		return;
	if (command_start(&run->command, &e) == 0) {
		bundle_event(&run->bundle, "command_started", NULL);
		return;
	}
	log_error(&e);
	run_end(run, END_COMMAND_FAILED);
}

static void give_up(struct run *run)
{
	log_error(&run->recording.failure);
	run_end(run, END_RECORDER_FAILED);
	keep_contained(run);
	while (!command_end(&run->command, run->spec->kill_after))
		loop_step(&run->loop, clock_steady() + COMMAND_POLL);
	inputs_mark(&run->inputs, true);
}

static int seal_last(struct run *run, struct err *e)
{
	const struct seal seal = {
		.ended = clock_wall(),
		.end_reason = run_end_name(run),
		.failed = inputs_arrived(&run->inputs) < run->inputs.nic_count || run->failed,
	};
	struct digest hash;

	inputs_settle(&run->inputs, true);
	definition_watch_finish(&run->definition);
	backup_start_advance(run);
	containment_end(&run->containment,
			run->end == END_INTERFACE_GONE || run->end == END_NO_INTERFACE);
	run_describe(run);
	if (backup_start_left_nothing(run)) {
		log_line("%s was started only for a backup and never ran, so it has no bundle",
			 run->spec->name);
		seal_note_open(&run->bundle, run->key, LEDGER_DISCARDED);
		bundle_discard(&run->bundle);
		return 0;
	}
	key_reload_host(run->spool, &run->key);
	if (seal_bundle(&run->bundle, run->key, &seal, &hash, e) < 0)
		return err_wrap(e, "the evidence is kept, but 'tapwitness cleanup' must seal it");
	on_sealed_start(&run->bundle, run->spec->name);
	return 0;
}

int supervisor_run(struct run *run, struct outcome *outcome, struct err *e)
{
	containment_settle(&run->containment);
	start_command(run);
	while (run->recording.state < RECORDING_FINISHED)
		loop_step(&run->loop, advance(run));
	priority_set(PRIORITY_ORDINARY);
	if (run->recording.state == RECORDING_BROKEN)
		give_up(run);
	/* A console's end may have been noted just before the last file was closed. */
	child_read_messages(&run->recording.recorder);
	gateway_process_stop(&run->containment.gateway);
	await_gateway(run);
	rollover_advance(run);
	const int result = seal_last(run, e);
	const enum completeness last = completeness_of(run->bundle.manifest);

	*outcome = (struct outcome){ run->bundle.path ? text_copy(run->bundle.path) : NULL,
				     last > run->earlier ? last : run->earlier };
	scoped_json json_t *reply =
		json_build("{so ss}", "path", json_text(outcome->path), "completeness",
			   completeness_name(outcome->completeness));

	saved_spec_remove(run->spool, run->spec);
	release_run(run, reply, result < 0 ? e : NULL);
	return result;
}

enum status supervisor_run_logged(struct run *run)
{
	struct outcome outcome = { 0 };
	struct err e;

	policy_record_log_warnings(run->bundle.manifest);
	log_line("%s is armed", run->spec->name);
	const bool failed = supervisor_run(run, &outcome, &e) < 0;

	if (!failed && outcome.path)
		log_line("sealed %s (%s)", outcome.path, completeness_name(outcome.completeness));
	free(outcome.path);
	return failed ? log_error(&e) : STATUS_OK;
}
