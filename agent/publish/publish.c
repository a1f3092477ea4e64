#include "agent/publish/publish.h"

#include <errno.h>
#include <unistd.h>

#include "agent/host/run_lock.h"
#include "agent/publish/bundle_input.h"
#include "agent/publish/upload_pass.h"
#include "core/json.h"
#include "core/log.h"
#include "core/process/forked_step.h"
#include "report/export.h"
#include "report/render/render.h"

struct publication {
	const struct config *config;
	const struct spool *spool;
	const struct item *run;
};

static int open_input(const struct publication *p, struct input *input, struct err *e)
{
	scoped_bundle_ref struct bundle_ref ref = item_ref(p->spool, p->run);
	scoped_keyring struct keyring ring = { 0 };

	if (keyring_add_usual(&ring, p->spool, p->config->trusted_keys, e) < 0)
		return -1;
	return bundle_input_open(input, p->spool, &ref, &ring, e);
}

char *publish_summary(const struct config *config, const struct spool *spool,
		      const struct item *run, enum verdict_level *verdict, struct err *e)
{
	scoped_input struct input input = { .fd = -1 };
	scoped_fd int text = io_memory_file("", 0);
	const struct report_request request = { { TASK_SUMMARY },
						.inputs = { &input },
						.outputs = { text, -1, -1, -1 },
						.output_limit = SUMMARY_MAX };
	struct report_result result = { 0 };

	if (text < 0) {
		err_as(e, STATUS_LATER, "there is no memory for a summary");
		return NULL;
	}
	const bool made = open_input(&(struct publication){ config, spool, run }, &input, e) == 0 &&
			  report_worker_run(&request, &result, e) == 0;
	char *summary =
		made && lseek(text, 0, SEEK_SET) == 0 ? io_slurp(text, SUMMARY_MAX, NULL) : NULL;

	names_free(&result.left_out);
	if (made && !summary)
		err_set(e, errno, "cannot read the summary");
	if (verdict)
		*verdict = summary ? result.outcome.verdict.level : NOT_ANALYSED;
	return summary;
}

static int write_export(void *context, struct err *e)
{
	const struct publication *p = context;
	const struct item export = item_in(p->run, AREA_EXPORTS);
	scoped_input struct input input = { .fd = -1 };
	const struct report_request request = { { TASK_EXPORT }, .inputs = { &input } };
	scoped_json json_t *manifest =
		open_input(p, &input, e) < 0 ? NULL : export_keep(p->spool, &export, &request, e);

	return manifest ? STATUS_OK : err_wrap(e, "cannot export %s", item_format(p->run).text);
}

static enum status run_step(forked_step *step, struct publication publication)
{
	struct err e;
	const int status = forked_step_run(step, &publication, NULL, 0, &e);

	return status < 0 ? log_error(&e) : (enum status)status;
}

enum status publish_export(const struct config *config, const struct spool *spool,
			   const struct item *run)
{
	const struct item export = item_in(run, AREA_EXPORTS);

	if (item_state(spool, &export) != ITEM_ABSENT)
		return STATUS_OK;
	return run_step(write_export, (struct publication){ config, spool, run });
}

static void log_failure(void *context, const json_t *outcome)
{
	(void)context;
	if (*json_get_text(outcome, "error"))
		log_line("cannot store %s/%s: %s", json_get_text(outcome, "name"),
			 json_get_text(outcome, "run"), json_get_text(outcome, "error"));
}

static int upload(void *context, struct err *e)
{
	const struct publication *p = context;
	const struct queue_options options = { p->run, .is_live = run_lock_is_live,
					       .listen = log_failure };
	scoped_keyring struct keyring ring = { 0 };

	if (keyring_add_usual(&ring, p->spool, p->config->trusted_keys, e) < 0)
		return -1;
	return upload_pass_run(p->config, p->spool, &ring, &options, e);
}

enum status publish_store(const struct config *config, const struct spool *spool,
			  const struct item *run)
{
	if (!config->store.endpoint)
		return STATUS_OK;
	return run_step(upload, (struct publication){ config, spool, run });
}
