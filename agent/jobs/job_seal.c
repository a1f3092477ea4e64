#include "agent/jobs/job_seal.h"

#include <errno.h>

#include "agent/host/facts.h"
#include "agent/host/on_sealed.h"
#include "agent/supervisor/client.h"
#include "agent/supervisor/recover.h"
#include "agent/supervisor/supervisor.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/job_facts.h"
#include "evidence/seal.h"

#define LOG_MAX MIB

static bool is_of_job(const json_t *manifest, const struct slot *slot)
{
	return text_equal(json_get_text(json_object_get(manifest, "job"), "id"),
			  json_get_text(slot->job, "id"));
}

/* Takes over the request. */
static int send_with(const struct slot *slot, json_t *request, const void *data, size_t len,
		     struct err *e)
{
	scoped_json json_t *owned = request;
	scoped_fd int fd = io_memory_file(data, len);

	if (fd < 0)
		return err_set(e, errno, "cannot hand over the job's files");
	scoped_json json_t *reply = client_ask(slot->spool, slot->name, json_incref(owned), fd,
					       NULL, CLIENT_STOP_TIMEOUT, e);

	return reply ? 0 : -1;
}

static int send_file(const struct slot *slot, const char *path, const void *data, size_t len,
		     struct err *e)
{
	return send_with(slot, json_build("{ss ss}", "op", "job_file", "path", path), data, len, e);
}

static int send_files(const struct slot *slot, const struct results *results, struct err *e)
{
	size_t len;
	scoped_free char *log = io_slurp_end(slot->log, LOG_MAX, &len);
	const char *at = results->contents;

	if (!log)
		return err_set(e, errno, "cannot read the hypervisor's log");
	if (send_file(slot, BUNDLE_HYPERVISOR_LOG, log, len, e) < 0)
		return -1;
	json_each_item(results->files, i, file) {
		if (send_file(slot, json_get_text(file, "file"), at, json_get_count(file, "bytes"),
			      e) < 0)
			return -1;
		at += json_get_count(file, "bytes");
	}
	return 0;
}

static int end_live_run(const struct slot *slot, const struct results *results,
			const json_t *status, struct err *e)
{
	const char *first = json_get_text(slot->record, "run");

	if (send_files(slot, results, e) < 0) {
		err_wrap(e, "not all its files could be kept");
		job_set_outcome(slot->job, JOB_FAILED, e->text);
	} else if (*first && !text_equal(first, json_get_text(status, "run"))) {
		err_set(e, 0, "its supervisor was restarted, and its beginning is in %s", first);
		job_set_outcome(slot->job, JOB_INTERRUPTED, e->text);
	}
	scoped_free char *text = json_line(slot->job);

	return send_with(slot, json_build("{ss}", "op", "job_end"), text, strlen(text), e);
}

/* Returns 1 if the job has a bundle, else 0, or -1. */
static int find_bundle(const struct slot *slot, struct item *run, struct err *e)
{
	const char *armed = json_get_text(slot->record, "run");
	const char *begun = json_get_text(slot->job, "id");
	scoped_names struct names runs = { 0 };

	if (spool_runs(slot->spool, slot->name, &runs, e) < 0)
		return -1;
	/* Ids sort by time, unless the clock has been set. */
	const char *earliest = *armed && strcmp(armed, begun) < 0 ? armed : begun;

	for (size_t i = runs.count;
	     i-- > 0 && strncmp(runs.items[i], earliest, strcspn(earliest, "-")) >= 0;) {
		TEXT_PUT(run->run.text, "%s", runs.items[i]);
		scoped_json json_t *manifest = item_manifest(slot->spool, run);

		if (is_of_job(manifest, slot))
			return 1;
	}
	return 0;
}

static int fill_and_seal(const struct slot *slot, struct bundle *bundle, struct err *e)
{
	const struct seal seal = { clock_wall(), JOB_FAILED_END_REASON, true };
	size_t len;
	scoped_free char *log = io_slurp_end(slot->log, LOG_MAX, &len);
	struct digest hash;

	/* On a full disk the seal still has its room, and says why the job failed. */
	if (log && bundle_add_file(bundle, BUNDLE_HYPERVISOR_LOG, log, len, e) < 0)
		log_error(e);
	scoped_key EVP_PKEY *key = key_load_host(slot->spool, e);

	if (!key || seal_bundle(bundle, key, &seal, &hash, e) < 0)
		return -1;
	on_sealed_start(bundle, slot->name);
	spool_note_start(slot->spool, slot->name, true);
	return 0;
}

static int seal_without_run(const struct slot *slot, struct item *run, struct err *e)
{
	const char *on_sealed = json_get_text(slot->record, "on_sealed");
	scoped_run_lock struct run_lock lock = { 0 };
	scoped_bundle struct bundle bundle = { 0 };
	scoped_spec struct spec spec;

	spec_init(&spec);
	TEXT_PUT(spec.name, "%s", slot->name);
	spec.job = json_incref(slot->job);
	spec.on_sealed = *on_sealed ? text_copy(on_sealed) : NULL;
	json_merge(spec.labels, json_incref(json_object_get(slot->record, "labels")));
	if (!job_has_failed(slot->job))
		job_set_outcome(slot->job, JOB_FAILED, "the bundle of its run is gone");
	if (supervisor_take_lock(&lock, slot->spool, slot->name, false, e) < 0 ||
	    facts_create_bundle(&bundle, slot->spool, &spec, lock.dir, 0, NULL, e) < 0)
		return -1;
	run->run = bundle.id;
	return fill_and_seal(slot, &bundle, e);
}

int job_seal(const struct slot *slot, const struct results *results, struct item *run,
	     struct err *e)
{
	scoped_json json_t *status = client_status(slot->spool, slot->name, CLIENT_TIMEOUT, e);

	*run = (struct item){ AREA_EVIDENCE };
	TEXT_PUT(run->name, "%s", slot->name);
	if (!status && e->code != ESRCH)
		return -1;
	if (is_of_job(status, slot) && end_live_run(slot, results, status, e) < 0 &&
	    e->code != ESRCH)
		return -1;
	if (recover_guest(slot->spool, slot->name, RECOVER_RUN_STOPPED, NULL, e) < 0)
		return -1;
	const int found = find_bundle(slot, run, e);

	if (found == 0)
		return seal_without_run(slot, run, e);
	return found < 0 ? -1 : 0;
}
