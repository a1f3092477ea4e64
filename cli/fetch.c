#include "upload/fetch.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/trust.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/process/forked_step.h"
#include "core/text.h"
#include "evidence/addendum.h"
#include "evidence/layout.h"
#include "evidence/stamp.h"
#include "upload/fetch_stamp.h"

struct download_job {
	const struct call *call;
	const struct keyring *ring;
	struct store *store;
	struct {
		struct item item;
		uint32_t addenda;
	} found;
	struct item run; /* what is believed of that */
	const char *addenda_folder;
	const char *stamp_folder;
	const struct verification *verification;
};

/* A key that may read and not list still gets the bundle. */
static int look_for_addenda(struct download_job *job, struct err *e)
{
	if (fetch_count_addenda(job->store, &job->found.item, &job->found.addenda, e) == 0)
		return 0;
	if (e->code != EACCES)
		return -1;
	log_line("its addenda, if it has any, are left out: %s", e->text);
	return 0;
}

static int download(void *context, struct err *e)
{
	struct download_job *job = context;
	const struct call *call = job->call;
	const char *output = cli_flag(call, "output");
	const struct upload_context from = { &call->spool, &call->config.retention, job->ring,
					     job->store };
	const enum area area = cli_flag(call, "export") ? AREA_EXPORTS : AREA_EVIDENCE;
	scoped_file_access struct file_access access = { 0 };

	names_add(&access.write, output);
	const bool failed =
		store_connect(job->store, &access, e) < 0 ||
		fetch_find(job->store, area, call->operands[0], &job->found.item, e) < 0 ||
		fetch_bundle(&from, &job->found.item, output, e) < 0 ||
		(area == AREA_EVIDENCE && look_for_addenda(job, e) < 0);

	store_close(job->store);
	return failed ? -1 : STATUS_OK;
}

static int download_addenda(void *context, struct err *e)
{
	const struct download_job *job = context;
	const struct call *call = job->call;
	const struct upload_context from = { &call->spool, &call->config.retention, job->ring,
					     job->store };
	scoped_file_access struct file_access access = { 0 };
	struct item item = job->run;
	enum status status = STATUS_OK;

	names_add(&access.write, job->addenda_folder);
	const bool connected = store_connect(job->store, &access, e) == 0;

	while (connected && item.addendum < job->found.addenda && status != STATUS_LATER) {
		scoped_free char *output = text_format("%s/" ITEM_ADDENDUM_FORMAT,
						       job->addenda_folder, ++item.addendum);

		if (fetch_make_output(output, e) < 0 || fetch_bundle(&from, &item, output, e) < 0) {
			status = status_worse(status, log_error(e));
			rmdir(output);
		}
	}
	store_close(job->store);
	return connected ? (int)status : -1;
}

static int download_stamp(void *context, struct err *e)
{
	const struct download_job *job = context;
	const struct ledger_head head =
		ledger_head_of(json_object_get(job->verification->manifest, BUNDLE_LEDGER_HEAD));
	scoped_file_access struct file_access access = { 0 };

	names_add(&access.write, job->stamp_folder);
	const bool failed =
		store_connect(job->store, &access, e) < 0 ||
		fetch_stamp(job->store, &head, &job->verification->hash, job->stamp_folder, e) < 0;

	store_close(job->store);
	return failed ? -1 : 0;
}

/* The bundle is whole without it. */
static void add_stamp(struct download_job *job, const struct verification *verification)
{
	scoped_free char *folder = stamp_folder_beside(cli_flag(job->call, "output"));
	struct err e;

	if (!job->call->config.timestamp.ca_file ||
	    !ledger_head_of(json_object_get(verification->manifest, BUNDLE_LEDGER_HEAD)).seq)
		return;
	struct download_job stamp_job = *job;

	stamp_job.stamp_folder = folder;
	stamp_job.verification = verification;
	if (mkdir(folder, 0700) < 0 && errno != EEXIST)
		log_line("its time stamp is left out: cannot make %s: %s", folder, strerror(errno));
	else if (forked_step_call(download_stamp, &stamp_job, &e) < 0)
		log_line("its time stamp is left out: %s", e.text);
	rmdir(folder);
}

/* The child has talked to the store, so its word counts only for which run is the latest. */
static int check_run(struct download_job *job, struct err *e)
{
	const struct item *said = &job->found.item;
	scoped_free char *found = text_format("%.*s/%.*s", NAME_LEN_MAX, said->name,
					      (int)sizeof(said->run.text) - 1, said->run.text);
	const char *asked = job->call->operands[0];

	if (job->found.addenda > ITEM_ADDENDA_MAX ||
	    (!item_parse(asked, AREA_EVIDENCE, &job->run) &&
	     (!item_parse(found, AREA_EVIDENCE, &job->run) ||
	      (!text_equal(job->run.name, asked) && !text_equal(job->run.run.text, asked)))))
		return err_set(e, 0, "what was fetched is no run of %s", asked);
	return 0;
}

static int complete_and_verify(struct download_job *job, struct err *e)
{
	const char *output = cli_flag(job->call, "output");
	scoped_bundle_ref struct bundle_ref ref = { text_copy(output), .run = job->run.run };
	scoped_free char *addenda = addenda_path_beside(output);
	scoped_verification struct verification verification = { 0 };
	int status = STATUS_OK;

	TEXT_PUT(ref.name, "%s", job->run.name);
	job->addenda_folder = addenda;
	if (job->found.addenda && mkdir(addenda, 0700) < 0 && errno != EEXIST)
		return err_set(e, errno, "cannot make %s for its addenda", addenda);
	if (job->found.addenda)
		status = forked_step_run(download_addenda, job, NULL, 0, e);
	if (status < 0 || verify_bundle(&ref, job->ring, VERIFY_WHOLE, &verification, e) < 0 ||
	    addenda_verify(addenda, job->ring, &verification, e) < 0)
		return -1;
	add_stamp(job, &verification);
	cli_print_verification(job->call, output, job->ring, &verification);
	return json_array_size(verification.problems) ? STATUS_FINDING : status;
}

/* The download can write in the folder alone, so making and removing that is done here. */
static int fetch(struct call *call, struct err *e)
{
	const char *output = cli_flag(call, "output");
	scoped_store struct store store = { 0 };
	scoped_keyring struct keyring ring = { 0 };
	struct download_job job = { call, &ring, &store };

	if (!output || !*output)
		return err_usage(e, "say where it goes with --output DIR");
	if (store_load(&store, &call->config.store, e) < 0 ||
	    cli_load_keyring(call, output, &ring, e) < 0)
		return -1;

	const int made = fetch_make_output(output, e);
	const int status =
		made < 0 ? -1 : forked_step_run(download, &job, &job.found, sizeof(job.found), e);

	if (status == STATUS_OK)
		return check_run(&job, e) < 0 ? -1 : complete_and_verify(&job, e);
	if (made > 0)
		rmdir(output);
	return status;
}

const struct verb verb_fetch = {
	.name = "fetch",
	.operands = "RUN",
	.operand_help = OPERANDS({ OPERAND_RUN }),
	.summary = "Copy a bundle out of the store, and verify it",
	.details =
		"DIR becomes the bundle; it must be new, empty, or the same bundle in part. Exits "
		"3 if no trusted key signed it, or a file is changed or missing. Its addenda go to "
		"DIR.addenda, and with [timestamp] what dates it goes to DIR.ledger.",
	.flags = FLAGS({ "output", "DIR", "the folder to fill" },
		       { "export", NULL, "fetch the run's export instead" }, { FLAG_KEY },
		       { FLAG_JSON }),
	.operand_count = { 1, 1 },
	.run = fetch,
};
