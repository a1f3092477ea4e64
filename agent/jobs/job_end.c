#include "agent/jobs/job_end.h"

#include <errno.h>
#include <fcntl.h>

#include "agent/jobs/history.h"
#include "agent/jobs/job_seal.h"
#include "agent/publish/publish.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/process/forked_step.h"
#include "core/text.h"
#include "evidence/gaps.h"
#include "evidence/job_facts.h"

const struct driver *job_driver(enum job_hypervisor hypervisor)
{
	static const struct driver *const drivers[] = { [JOB_QEMU] = &qemu_driver,
							[JOB_LIBVIRT] = &libvirt_driver,
							[JOB_PROXMOX] = &proxmox_driver };

	return drivers[hypervisor];
}

static const struct driver *driver_of(const struct slot *slot)
{
	enum job_hypervisor hypervisor = JOB_PROXMOX;

	while (hypervisor != JOB_QEMU && !text_equal(job_hypervisor_names[hypervisor],
						     json_get_text(slot->job, "hypervisor")))
		hypervisor--;
	return job_driver(hypervisor);
}

/* The first failure stands. */
static void note_failure(const struct slot *slot, const struct err *e)
{
	if (job_has_failed(slot->job))
		log_error(e);
	else
		job_set_outcome(slot->job, JOB_FAILED, e->text);
}

static void take_results(const struct slot *slot, struct results *results)
{
	scoped_fd int disk = io_open_plain(slot->lock.dir, SLOT_RESULTS);
	struct err e;

	if (job_stage_of(slot->job) == STAGE_PREPARING)
		return;
	if (results_read(results, disk, slot->name, &e) < 0)
		note_failure(slot, &e);
	results_describe(results, slot->job);
	if (job_outcome_of(slot->job) == JOB_UNFINISHED)
		job_set_outcome(slot->job,
				job_stage_of(slot->job) == STAGE_REPORTED ? JOB_REPORTED
									  : JOB_SILENT,
				NULL);
}

/* Returns the verdict, or NULL if there is no report. */
static json_t *make_report(const struct slot *slot, struct job_result *result)
{
	const struct item export = item_in(&result->run, AREA_EXPORTS);
	enum verdict_level verdict;
	struct err e;

	if (json_get_flag(slot->record, "queued")) {
		const bool made =
			publish_export(slot->config, slot->spool, &result->run) == STATUS_OK;
		scoped_json json_t *manifest = made ? item_manifest(slot->spool, &export) : NULL;

		return json_incref(json_object_get(manifest, "verdict"));
	}
	result->summary = publish_summary(slot->config, slot->spool, &result->run, &verdict, &e);
	if (!result->summary)
		log_error(&e);
	return result->summary ? json_text(verdict_name(verdict)) : NULL;
}

/* By what was sealed, which is less than the job knows if its run ended first. */
static int note_history(const struct slot *slot, struct job_result *result, struct err *e)
{
	scoped_json json_t *manifest = item_manifest(slot->spool, &result->run);
	scoped_json json_t *verdict = make_report(slot, result);
	const json_t *job = json_object_get(manifest, "job");
	scoped_free char *trouble = NULL;

	result->status = completeness_status(completeness_of(manifest));
	if (job_outcome_of(job) != JOB_REPORTED) {
		trouble = job_describe_trouble(job);
		result->status = status_worse(result->status, STATUS_FINDING);
	} else if (!verdict || result->status == STATUS_FAILURE) {
		trouble = text_copy(verdict ? "its run failed" : "no report could be made of it");
		result->status = STATUS_FAILURE;
	}
	scoped_json json_t *entry =
		history_entry(json_get_text(slot->job, "profile"), trouble ? "failed" : "done",
			      json_get_text(slot->job, "sample_sha256"), clock_wall());

	if (trouble)
		log_line("%s: %s", item_format(&result->run).text, trouble);
	json_merge(entry, json_build("{ss sO? so ss}", "run", item_format(&result->run).text,
				     "verdict", verdict, "error", json_text(trouble), "fingerprint",
				     json_get_text(slot->record, "fingerprint")));
	return history_add(slot->spool, entry, e);
}

static int remove_guest(struct job_guest *guest, struct err *e)
{
	const struct slot *slot = guest->slot;

	if (driver_of(slot)->clean(guest, e) < 0)
		return -1;
	/* Someone else may have begun a run of that name since the job died. */
	return run_lock_is_live(slot->spool, slot->name) ? 0
							 : hook_seal(slot->spool, slot->name, e);
}

int job_end(struct job_guest *guest, struct job_result *result, struct err *e)
{
	struct slot *slot = guest->slot;
	scoped_results struct results results = { 0 };
	struct err left;
	bool is_gone = driver_of(slot)->stop(guest, &left) == 0;

	*result = (struct job_result){ 0 };
	if (!is_gone)
		note_failure(slot, &left);
	take_results(slot, &results);
	if (job_seal(slot, &results, &result->run, e) < 0)
		return err_wrap(e,
				"the job in %s is not sealed; 'tapwitness job recover' tries again",
				slot->name);
	is_gone = is_gone && remove_guest(guest, &left) == 0;
	if (note_history(slot, result, e) < 0)
		result->status = log_error(e);
	if (is_gone && slot_clear(slot, &left) == 0)
		return 0;
	err_wrap(&left, "the guest in %s is not cleared away; 'tapwitness job recover' tries again",
		 slot->name);
	result->status = status_worse(STATUS_FAILURE, log_error(&left));
	return 0;
}

int job_recover(struct slot *slot, struct err *e)
{
	struct job_guest guest = { slot, .image.fd = -1 };
	struct job_result result = { 0 };

	job_set_outcome(slot->job, JOB_INTERRUPTED, "the process that ran it died");
	const int ended = job_end(&guest, &result, e);

	free(result.summary);
	if (ended == 0 && slot->record)
		return err_set(e, 0, "no job can use %s until then", slot->name);
	return ended;
}

bool job_any_is_dead(const struct spool *spool)
{
	scoped_names struct names names = { 0 };
	bool found = job_lock_list(spool, &names, ERR_IGNORED) < 0;

	for (size_t i = 0; i < names.count; i++)
		found |= !job_lock_is_held(spool, names.items[i]);
	return found;
}

struct recovery {
	const struct config *config;
	const struct spool *spool;
};

static int recover_each(void *context, struct err *e)
{
	const struct recovery *r = context;
	scoped_names struct names names = { 0 };
	enum status status = STATUS_OK;

	if (job_lock_list(r->spool, &names, e) < 0)
		return -1;
	for (size_t i = 0; i < names.count; i++) {
		scoped_slot struct slot slot;
		const int taken = slot_take(&slot, r->config, r->spool, names.items[i], e);

		if (taken < 0 || (slot.record && job_recover(&slot, e) < 0))
			status = status_worse(status, log_error(e));
	}
	return (int)status;
}

enum status job_recover_all(const struct config *config, const struct spool *spool)
{
	struct err e;

	if (!job_any_is_dead(spool))
		return STATUS_OK;
	const int status =
		forked_step_run(recover_each, &(struct recovery){ config, spool }, NULL, 0, &e);

	return status < 0 ? log_error(&e) : (enum status)status;
}
