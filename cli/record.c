/* record, start, stop and rollover. */
#include <fcntl.h>
#include <stdio.h>

#include "agent/host/run_lock.h"
#include "agent/supervisor/client.h"
#include "agent/supervisor/launch.h"
#include "cli/cli.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/capture_facts.h"
#include "evidence/end_reason.h"
#include "evidence/layout.h"

static int build_spec(const struct call *call, struct spec *spec, struct err *e)
{
	return cli_build_spec(call, call->name, spec, e) < 0 ? -1 : spec_finish(spec, e);
}

static int failed_to_start(const struct call *call)
{
	if (name_is_valid(call->name) && !run_lock_is_live(&call->spool, call->name))
		spool_note_start(&call->spool, call->name, false);
	return -1;
}

static enum status announce(const struct outcome *outcome)
{
	scoped_free char *path = text_format("%s/" BUNDLE_MANIFEST, outcome->path);
	scoped_json json_t *manifest = json_read_at(AT_FDCWD, path, BUNDLE_MANIFEST_MAX);
	const enum completeness last = completeness_of(manifest);
	scoped_free char *held = frames_held_describe(frames_held_in(manifest));
	scoped_free char *cuts = cut_causes_describe(json_object_get(manifest, "policy"));

	cli_print_gaps(manifest, NULL);
	if (held)
		log_line("held: %s", held);
	if (cuts)
		log_line("the guest's network was cut: %s", cuts);
	json_each_item(json_object_get(manifest, "interfaces"), i, nic) {
		if (last != FAILED && json_is_false(json_object_get(nic, "had_carrier")))
			log_line("%s never had a carrier: no guest was attached to it",
				 json_get_text(nic, "name"));
	}
	if (last != COMPLETE)
		log_line("the bundle is sealed as '%s' (%s)", completeness_name(last),
			 end_reason_words(manifest));
	if (outcome->completeness > last)
		log_line("an earlier bundle of this run is '%s'; see 'tapwitness list'",
			 completeness_name(outcome->completeness));
	printf("%s\n", outcome->path);
	return completeness_status(outcome->completeness);
}

static int record(struct call *call, struct err *e)
{
	scoped_spec struct spec spec;
	struct outcome outcome = { 0 };
	const bool failed =
		build_spec(call, &spec, e) < 0 ||
		launch_here(&call->spool, &spec, call->operand_count ? call->operands : NULL,
			    &outcome, e) < 0;
	const int result = failed ? -1 : (int)announce(&outcome);

	if (failed && !outcome.path)
		failed_to_start(call);

	free(outcome.path);
	return result;
}

static int start(struct call *call, struct err *e)
{
	scoped_spec struct spec spec;

	if (build_spec(call, &spec, e) < 0 || launch_detached(&call->spool, &spec, e) < 0)
		return failed_to_start(call);
	return STATUS_OK;
}

static int stop(struct call *call, struct err *e)
{
	struct outcome outcome = { 0 };

	if (client_stop(&call->spool, call->name, CLIENT_STOP_TIMEOUT, &outcome, e) < 0)
		return -1;
	if (!outcome.path)
		return err_set(
			e, 0, "%s was started only for a backup and never ran, so it has no bundle",
			call->name);
	const int result = (int)announce(&outcome);

	free(outcome.path);
	return result;
}

static int rollover(struct call *call, struct err *e)
{
	scoped_json json_t *labels = cli_labels(call, e);
	struct outcome outcome = { 0 };

	if (!labels || client_rollover(&call->spool, call->name, labels,
				       cli_flag(call, "reset-caps"), &outcome, e) < 0)
		return -1;
	const int result = (int)announce(&outcome);

	free(outcome.path);
	return result;
}

#define EXIT_BY_COMPLETENESS                                                                       \
	"Exits 0 if the bundle is complete, 3 if it has gaps, and 1 if the run failed."

const struct verb verb_record = {
	.name = "record",
	.operands = "NAME [-- COMMAND...]",
	.operand_help = OPERANDS({ "NAME", "the guest's name, which is also its folder" },
				 { "COMMAND", "a program and its arguments, to run once armed" }),
	.summary = "Record one run in the foreground",
	.details = "The run ends when its taps go, at --timeout, on stop, SIGINT or SIGTERM, or "
		   "when COMMAND exits. The bundle's path is the only line on stdout. --interface, "
		   "--serial and --label can be repeated. " EXIT_BY_COMPLETENESS,
	.guest_name = GUEST_NAME_REQUIRED,
	.operand_count = { 0, SIZE_MAX },
	.takes_settings = true,
	.takes_command = true,
	.run = record,
};

const struct verb verb_start = {
	.name = "start",
	.operands = "NAME",
	.operand_help = OPERANDS({ "NAME", "the guest's name, which is also its folder" }),
	.summary = "Begin a run in the background",
	.details = "Returns once the run is armed, so that the guest may start. A guest that is "
		   "running already is adopted. --interface, --serial and --label can be repeated.",
	.guest_name = GUEST_NAME_REQUIRED,
	.takes_settings = true,
	.run = start,
};

const struct verb verb_stop = {
	.name = "stop",
	.operands = "NAME",
	.operand_help = OPERANDS({ OPERAND_NAME }),
	.summary = "End a run and seal its bundle",
	.details = "Prints the bundle's path once it is sealed, also if the run had ended by "
		   "itself. " EXIT_BY_COMPLETENESS,
	.guest_name = GUEST_NAME_REQUIRED,
	.lenient = true,
	.run = stop,
};

const struct verb verb_rollover = {
	.name = "rollover",
	.operands = "NAME",
	.operand_help = OPERANDS({ OPERAND_NAME }),
	.summary = "Seal a live run's bundle, and go on in a new one",
	.details = "Prints the sealed bundle's path. No frame is lost and no connection cut. The "
		   "new bundle has the labels that the run began with, and those given "
		   "here. " EXIT_BY_COMPLETENESS,
	.flags = FLAGS({ "label", "KEY=VALUE", "a label for the new bundle; can be repeated" },
		       { "reset-caps", NULL, "give the guest the gateway's whole caps again" }),
	.guest_name = GUEST_NAME_REQUIRED,
	.lenient = true,
	.run = rollover,
};
