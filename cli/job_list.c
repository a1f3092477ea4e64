#include <stdio.h>

#include "agent/jobs/history.h"
#include "agent/jobs/job_end.h"
#include "agent/jobs/queue/request_folder.h"
#include "cli/cli.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"

#define ROW_FORMAT "%-12s  %-7s  %-12.12s  %-19.19s  "

struct job_listing {
	const struct call *call;
	struct json_rows rows;
};

static void print_entry(void *context, const json_t *entry)
{
	static const char *const details[] = { "run", "verdict", "error" };
	struct job_listing *listing = context;
	const char *before = "";

	if (cli_flag(listing->call, "json")) {
		cli_print_row(&listing->rows, entry);
		return;
	}
	printf(ROW_FORMAT, json_get_text(entry, "profile"), json_get_text(entry, "state"),
	       json_get_text(entry, "sample_sha256"), json_get_text(entry, "time"));
	for (size_t i = 0; i < ARRAY_LEN(details); i++) {
		if (!*json_get_text(entry, details[i]))
			continue;
		printf("%s", before);
		cli_print_field(json_get_text(entry, details[i]), 0);
		before = "  ";
	}
	putchar('\n');
}

static int list_queued(struct job_listing *listing, const struct config_job *section, struct err *e)
{
	scoped_request_folder struct request_folder folder = { 0 };

	if (request_folder_open(&folder, &listing->call->spool, section, e) < 0 ||
	    request_folder_list(&folder, e) < 0)
		return -1;
	for (size_t i = 0; i < folder.count; i++) {
		scoped_json json_t *entry =
			history_entry(section->run.name, "queued", folder.waiting[i].sample.hex,
				      folder.waiting[i].time);

		print_entry(listing, entry);
	}
	return 0;
}

static int list_running(struct job_listing *listing, const char *profile, struct err *e)
{
	const struct spool *spool = &listing->call->spool;
	scoped_names struct names names = { 0 };

	if (job_lock_list(spool, &names, e) < 0)
		return -1;
	for (size_t i = 0; i < names.count; i++) {
		scoped_json json_t *record = slot_read_record(spool, names.items[i]);
		const json_t *job = json_object_get(record, "job");
		const char *run = json_get_text(record, "run");
		struct run_id id;

		if (!text_equal(json_get_text(job, "profile"), profile) ||
		    !job_lock_is_held(spool, names.items[i]))
			continue;
		TEXT_PUT(id.text, "%s", json_get_text(job, "id"));
		scoped_json json_t *entry =
			history_entry(profile, "running", json_get_text(job, "sample_sha256"),
				      spool_id_time(&id));

		if (*run)
			json_put(entry, "run", json_build("s++", names.items[i], "/", run));
		print_entry(listing, entry);
	}
	return 0;
}

/* In the order in which a job moves on, so that one may show twice, but none is missed. */
static int list_jobs(struct call *call, struct err *e)
{
	struct job_listing listing = { call, { "jobs" } };
	const struct config_job *only =
		call->operand_count ? config_job(&call->config, call->operands[0], e) : NULL;

	if (call->operand_count && !only)
		return -1;
	const enum status status = job_recover_all(&call->config, &call->spool);

	if (!cli_flag(call, "json"))
		printf(ROW_FORMAT "RUN\n", "PROFILE", "STATE", "SAMPLE", "SINCE");
	for (size_t i = 0; i < call->config.job_count; i++) {
		const struct config_job *section = &call->config.jobs[i];
		const char *name = section->run.name;

		if (only && only != section)
			continue;
		if (list_queued(&listing, section, e) < 0 || list_running(&listing, name, e) < 0 ||
		    history_each(&call->spool, name, print_entry, &listing, e) < 0)
			return -1;
	}
	cli_end_rows(call, &listing.rows);
	return (int)status;
}

const struct verb verb_job_list = {
	.name = "job list",
	.operands = "[PROFILE]",
	.operand_help = OPERANDS({ "PROFILE", "only the jobs of this [job PROFILE] section" }),
	.summary = "List the jobs that are queued, running, done and failed",
	.details = "A job is done if its guest reported, whatever the verdict. The latest requests "
		   "that were refused are listed too.",
	.flags = FLAGS({ FLAG_JSON }),
	.operand_count = { 0, 1 },
	.run = list_jobs,
};
