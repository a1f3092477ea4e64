#include "upload/fetch.h"

#include <unistd.h>

#include "cli/trust.h"
#include "core/mem.h"
#include "core/process/forked_step.h"
#include "core/text.h"

struct download_job {
	const struct call *call;
	const struct keyring *ring;
	struct store *store;
	struct item item;
};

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
	const bool failed = store_connect(job->store, &access, e) < 0 ||
			    fetch_find(job->store, area, call->operands[0], &job->item, e) < 0 ||
			    fetch_bundle(&from, &job->item, output, e) < 0;

	store_close(job->store);
	return failed ? -1 : STATUS_OK;
}

static int verify_download(const struct call *call, const struct keyring *ring,
			   const struct item *said, struct err *e)
{
	const char *output = cli_flag(call, "output");
	scoped_bundle_ref struct bundle_ref ref = { .path = text_copy(output) };
	scoped_verification struct verification verification = { 0 };
	scoped_free char *found = text_format("%.*s/%.*s", NAME_LEN_MAX, said->name,
					      (int)sizeof(said->run.text) - 1, said->run.text);
	const char *asked = call->operands[0];
	struct item item;

	/* The child has talked to the store, so its word counts only for which run is the latest.
	 */
	if (!item_parse(asked, AREA_EVIDENCE, &item) &&
	    (!item_parse(found, AREA_EVIDENCE, &item) || !text_equal(item.name, asked)))
		return err_set(e, 0, "what was fetched is no run of %s", asked);
	ref.run = item.run;
	TEXT_PUT(ref.name, "%s", item.name);
	if (verify_bundle(&ref, ring, VERIFY_WHOLE, &verification, e) < 0)
		return -1;
	cli_print_verification(call, output, ring, &verification);
	return json_array_size(verification.problems) ? STATUS_FINDING : STATUS_OK;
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
		made < 0 ? -1 : forked_step_run(download, &job, &job.item, sizeof(job.item), e);

	if (status == STATUS_OK)
		return verify_download(call, &ring, &job.item, e);
	if (made > 0)
		rmdir(output);
	return status;
}

const struct verb verb_fetch = {
	.name = "fetch",
	.operands = "NAME/RUN-ID",
	.summary = "Copy a bundle out of the store, and verify it",
	.details = "NAME alone is that guest's latest. DIR becomes the bundle; it must be new,\n"
		   "empty, or the same bundle in part. Exits 3 if no trusted key signed it, or a\n"
		   "file is changed or missing.",
	.flags = FLAGS({ "output", "DIR", "the folder to fill" },
		       { "export", NULL, "fetch the run's export instead" }, { FLAG_KEY },
		       { FLAG_JSON }),
	.operand_count = { 1, 1 },
	.run = fetch,
};
