#include "agent/supervisor/rollover.h"

#include "agent/host/facts.h"
#include "agent/host/on_sealed.h"
#include "agent/supervisor/priority.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/label.h"
#include "core/log.h"
#include "evidence/seal.h"
#include "selfcheck/kept_plan.h"

#define RETRY_INTERVAL (10 * SECOND)

/* Notes in a request's body, which outlives the client if need be. */
#define NEXT_LABELS "next_labels"
#define OUTCOME "outcome"

static bool can_cut(const struct run *run)
{
	return !run->end && !run->previous.path && recording_can_cut(&run->recording);
}

static bool guest_is_running(const struct run *run)
{
	return !inputs_awaiting(&run->inputs) && inputs_gone_since(&run->inputs) == NEVER &&
	       !run->spec->guest.paused_for_backup;
}

/* Takes over outcome. */
static void finish_request(struct run *run, json_t *outcome)
{
	if (run->rollover_request)
		json_put(run->rollover_request, OUTCOME, json_incref(outcome));
	json_decref(outcome);
	json_decref(run->rollover_request);
	run->rollover_request = NULL;
}

static bool is_due(const struct run *run)
{
	const int64_t now = clock_steady();
	const struct shared_counters *shared = run->recording.shared;
	const int64_t period = run->spec->rollover_time;

	if (!can_cut(run) || now < run->rollover_retry_at || !guest_is_running(run))
		return false;
	/* At its share a guest's last evidence is sealed, to be freed; empty bundles are not. */
	if (shared->refusing == DISCARD_DISK_SHARE && !shared->packet_bytes &&
	    !shared->serial_bytes)
		return false;
	return run->recording.rollover_due || (period && now - run->bundle_since >= period);
}

static int create_next(const struct run *run, struct bundle *next, struct err *e)
{
	if (disk_share_check_floor(&run->disk, 0, e) < 0)
		return -1;
	return facts_create_bundle(next, run->spool, run->spec, run->lock.dir,
				   run->disk.limits.min_free, run->bundle.id.text, e);
}

static void seal_previous(struct run *run, struct bundle *previous)
{
	const struct seal seal = { .ended = run->bundle.started,
				   .end_reason = "rollover",
				   .failed = run->previous_failed };
	struct digest hash;
	struct err e;

	json_put(previous->manifest, "next", json_text(run->bundle.id.text));
	key_reload_host(run->spool, &run->key);
	if (seal_bundle(previous, run->key, &seal, &hash, &e) < 0) {
		log_error(&e);
		bundle_event(&run->bundle, "previous_not_sealed",
			     json_build("{so}", "reason", json_text(e.text)));
		run->earlier = FAILED;
		err_wrap(&e, "the run is in its next bundle, but the last is not sealed");
		finish_request(run, json_of_error(&e));
		return;
	}
	const enum completeness completeness = completeness_of(previous->manifest);

	on_sealed_start(previous, run->spec->name);
	if (completeness != COMPLETE)
		log_line("%s is sealed as '%s'", previous->path, completeness_name(completeness));
	run->earlier = completeness > run->earlier ? completeness : run->earlier;
	json_put(json_object_get(run->bundle.manifest, "previous"), "sha256", json_text(hash.hex));
	finish_request(run, json_build("{so ss so}", "path", json_text(previous->path),
				       "completeness", completeness_name(completeness), "next",
				       json_text(run->bundle.path)));
}

/* Returns whether it did. */
static bool seal_previous_if_free(struct run *run)
{
	if (!run->previous.path || run->containment.gateway.previous)
		return false;
	WITH_PRIORITY(PRIORITY_ORDINARY);

	seal_previous(run, &run->previous);
	bundle_close(&run->previous);
	return true;
}

static void apply_request(struct run *run)
{
	const json_t *request = run->rollover_request;
	const bool resets = json_get_flag(request, "reset_caps");

	spec_replace_labels(run->spec, json_incref(json_object_get(request, NEXT_LABELS)));
	run_save_spec(run);
	if (resets)
		gateway_process_reset_caps(&run->containment.gateway);
	bundle_event(&run->bundle, "rollover_requested", json_build("{sb}", "reset_caps", resets));
}

/* The next bundle exists before the old one is sealed, so a kill in between still shows. */
static void roll(struct run *run)
{
	WITH_PRIORITY(PRIORITY_ORDINARY);
	struct bundle next = { 0 };
	struct err e;

	if (create_next(run, &next, &e) < 0) {
		log_line("staying in this bundle for now: %s", e.text);
		bundle_event(&run->bundle, "rollover_failed",
			     json_build("{so}", "reason", json_text(e.text)));
		run->rollover_retry_at = clock_steady() + RETRY_INTERVAL;
		recording_resume(&run->recording, false);
		err_wrap(&e, "the run stays in its bundle");
		finish_request(run, json_of_error(&e));
		return;
	}
	inputs_settle(&run->inputs, false);
	definition_watch_note_unread(&run->definition);
	run_describe(run);
	inputs_roll(&run->inputs);
	run->previous = run->bundle;
	run->previous_failed = inputs_arrived(&run->inputs) < run->inputs.nic_count;
	run->bundle = next;
	run->bundle_since = clock_steady();
	seal_note_open(&run->bundle, run->key, LEDGER_ARMED);
	bundle_event(&run->bundle, "continued",
		     json_build("{ss}", "previous", run->previous.id.text));
	if (run->rollover_request)
		apply_request(run);
	inputs_carry(&run->inputs);
	containment_roll(&run->containment, &run->previous);
	kept_plan_seal(run->spool, run->spec->name, &run->bundle);
	disk_share_add_bundle(&run->disk, run->bundle.path);
	/* Should the supervisor die now, its ring is salvaged into the bundle that has the spares.
	 */
	if (run_save(run, &e) < 0)
		log_error(&e);
	inputs_move_spares(&run->inputs, &run->previous);
	if (seal_previous_if_free(run) && run_save(run, &e) < 0)
		log_error(&e);
	recording_resume(&run->recording, true);
}

void rollover_advance(struct run *run)
{
	struct err e;

	if (seal_previous_if_free(run) && run_save(run, &e) < 0)
		log_error(&e);
	/* A gateway that is on its way out takes no new log, and still writes to this one. */
	if (run->recording.state == RECORDING_CUT &&
	    run->containment.gateway.state != GATEWAY_STOPPING)
		roll(run);
	else if (is_due(run))
		recording_cut(&run->recording, false);
}

static int begin_request(struct run *run, json_t *body, struct err *e)
{
	const struct spec *spec = run->spec;

	if (spec->job)
		return err_usage(e, "%s is a job, which is one bundle", spec->name);
	if (!guest_is_running(run))
		return err_as(e, STATUS_LATER, "the guest of %s is not running", spec->name);

	/* What one job was labelled with must not pass for the next one's. */
	json_t *labels = labels_with(spec->first_labels ? spec->first_labels : spec->labels,
				     json_object_get(body, "labels"), e);

	if (!labels)
		return -1;
	json_put(body, NEXT_LABELS, labels);
	run->rollover_request = json_incref(body);
	recording_cut(&run->recording, false);
	return 0;
}

int rollover_serve(struct run *run, struct control_request *request, struct err *e)
{
	json_t *outcome = json_object_get(request->body, OUTCOME);

	if (outcome) {
		json_merge(request->reply, json_incref(outcome));
		return 0;
	}
	if (can_cut(run) && begin_request(run, request->body, e) < 0)
		return -1;
	request->answer_later = true;
	return 0;
}
