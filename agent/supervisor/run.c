#include "agent/supervisor/run.h"

#include "agent/host/facts.h"
#include "agent/host/saved_spec.h"
#include "agent/supervisor/priority.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "evidence/job_facts.h"
#include "evidence/ledger.h"

static const char *const end_names[] = {
	[END_INTERFACE_GONE] = "interface_gone",
	[END_DEADLINE] = "deadline",
	[END_STOP] = "stop",
	[END_SIGNAL] = "signal",
	[END_COMMAND_EXIT] = "command_exit",
	[END_JOB] = "job_ended",
	[END_NO_INTERFACE] = "no_interface",
	[END_COMMAND_FAILED] = "command_failed",
	[END_RECORDER_FAILED] = "recorder_failed",
	[END_FIREWALL_FAILED] = "firewall_failed",
	[END_JOB_FAILED] = JOB_FAILED_END_REASON,
};

const char *run_end_name(const struct run *run)
{
	return end_names[run->end];
}

void run_end(struct run *run, enum end_reason reason)
{
	const bool first_failure = reason >= END_NO_INTERFACE && !run->failed;

	run->failed |= first_failure;
	if (run->end && !first_failure)
		return;
	run->end = reason;
	bundle_event(&run->bundle, "ending", json_build("{ss}", "end_reason", end_names[reason]));
}

void run_describe(struct run *run)
{
	WITH_PRIORITY(PRIORITY_ORDINARY);

	inputs_describe(&run->inputs);
	containment_describe(&run->containment);
	definition_watch_describe(&run->definition);
	json_merge(run->bundle.manifest,
		   json_build("{so so so}", "labels", spec_all_labels(run->spec), "clock",
			      facts_clock(), "command", command_describe(&run->command)));
}

int run_save(struct run *run, struct err *e)
{
	WITH_PRIORITY(PRIORITY_ORDINARY);

	run_describe(run);
	run->checkpoint_at = clock_steady();
	if (run->ledger_is_unsynced)
		ledger_sync(run->spool);
	run->ledger_is_unsynced = false;
	return bundle_checkpoint(&run->bundle, e);
}

void run_save_spec(const struct run *run)
{
	struct err e;

	if (run->spec->saved_as && saved_spec_write(run->spool, run->spec, &e) < 0)
		log_error(&e);
}

void run_share_disk(struct run *run)
{
	struct shared_counters *shared = run->recording.shared;
	struct gateway_process *gateway = &run->containment.gateway;
	const uint64_t recorded = shared->disk_written;
	const uint64_t logged = gateway_process_logged(gateway);
	const struct disk_use use = disk_share_advance(&run->disk, recorded + logged);
	const struct disk_room room = disk_room_at(run->disk.evidence, &run->disk.limits, use);

	shared->disk_otherwise = use.used - recorded;
	shared->disk_pool = use.pool;
	gateway_process_limit_log(gateway, logged, disk_room_left(&room));
}
