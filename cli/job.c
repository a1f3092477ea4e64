/* job run, submit, work and recover. */
#include "agent/jobs/job.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "agent/jobs/queue/request_folder.h"
#include "agent/jobs/queue/worker.h"
#include "cli/cli.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/process/forked_step.h"
#include "core/text.h"

static int run(struct call *call, struct err *e)
{
	const char *path = call->operands[1];
	const struct config_job *section = config_job(&call->config, call->operands[0], e);
	scoped_json json_t *labels = section ? cli_labels(call, e) : NULL;
	scoped_sample struct sample sample = { .fd = -1 };
	struct job_result result;

	if (!labels ||
	    sample_open(&sample, open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC), path,
			section->profile.sample_size, e) < 0)
		return -1;
	job_catch_signals();
	/* What another job has left is logged, and is not this one's failure. */
	job_recover_all(&call->config, &call->spool);
	if (job_run(&call->config, &call->spool, &(struct job_order){ section, &sample, labels },
		    &result, e) < 0)
		return -1;
	scoped_free char *bundle = item_path(&call->spool, &result.run);

	log_line("sealed %s", bundle);
	printf("%s", result.summary ? result.summary : "");
	free(result.summary);
	return (int)result.status;
}

static int submit(struct call *call, struct err *e)
{
	const struct config_job *section = config_job(&call->config, call->operands[0], e);
	scoped_request_folder struct request_folder folder = { 0 };
	struct digest sample;

	if (!section)
		return -1;
	if (!TEXT_PUT(sample.hex, "%s", call->operands[1]) ||
	    !digest_is_hex(text_lower(sample.hex)))
		return err_usage(e, "give the sample's SHA-256, as sha256sum prints it; "
				    "'tapwitness job run' takes a file");
	if (request_folder_open(&folder, &call->spool, section, e) < 0)
		return -1;
	return request_folder_add(&folder, &sample, e);
}

struct queue_call {
	const struct call *call;
	const struct config_job *section;
};

static int work_on(void *context, struct err *e)
{
	const struct queue_call *c = context;

	job_catch_signals();
	return worker_run(&c->call->config, &c->call->spool, c->section, e);
}

/* Side by side, so that no profile waits for another's queue. */
static int work_on_all(const struct call *call, struct err *e)
{
	enum status status = STATUS_OK;
	int wait_status;

	for (size_t i = 0; i < call->config.job_count; i++) {
		if (forked_step_start(work_on, &(struct queue_call){ call, &call->config.jobs[i] },
				      SIGTERM, e) < 0)
			status = log_error(e);
	}
	while (TEMP_FAILURE_RETRY(wait(&wait_status)) > 0)
		status = status_worse(status, WIFEXITED(wait_status)
						      ? (enum status)WEXITSTATUS(wait_status)
						      : STATUS_FAILURE);
	return (int)status;
}

static int work(struct call *call, struct err *e)
{
	if (!call->config.job_count)
		return err_usage(e, "there is no [job NAME] in %s", call->config.path);
	if (!call->operand_count && call->config.job_count > 1)
		return work_on_all(call, e);
	const struct config_job *section = call->operand_count
						   ? config_job(&call->config, call->operands[0], e)
						   : call->config.jobs;

	return section ? work_on(&(struct queue_call){ call, section }, e) : -1;
}

static int recover(struct call *call, struct err *e)
{
	(void)e;
	return (int)job_recover_all(&call->config, &call->spool);
}

const struct verb verb_job_run = {
	.name = "job run",
	.operands = "PROFILE FILE",
	.operand_help = OPERANDS({ "PROFILE", "the name of a [job PROFILE] section" },
				 { "FILE", "the sample" }),
	.summary = "Run a sample in a fresh guest, and print the summary",
	.details = "[job PROFILE] fixes the image, the policy, the command and the deadline. Every "
		   "attempt is sealed. Exits 0 whatever the verdict if the guest reported and the "
		   "bundle is complete, 3 if not, 1 if the job failed, and 4 if no guest is idle.",
	.flags = FLAGS({ "label", "KEY=VALUE", "a note for the manifest; can be repeated" }),
	.operand_count = { 2, 2 },
	.run = run,
};

const struct verb verb_job_submit = {
	.name = "job submit",
	.operands = "PROFILE SHA256",
	.operand_help = OPERANDS({ "PROFILE", "the name of a [job PROFILE] section" },
				 { "SHA256", "the sample's hash, as sha256sum prints it" }),
	.summary = "Ask for a sample to be run",
	.details = "Creates the empty file SHA256.request in the profile's queue, and needs no "
		   "other right. Exits 4 if the queue is full.",
	.operand_count = { 2, 2 },
	.run = submit,
};

const struct verb verb_job_work = {
	.name = "job work",
	.operands = "[PROFILE]",
	.operand_help = OPERANDS(
		{ "PROFILE", "the name of a [job PROFILE] section; without it, every profile" }),
	.summary = "Run the requested jobs until the queue is empty",
	.details = "Finds each sample by its hash, runs it unless that has been done, and "
		   "publishes its export. Exits 3 if a job failed or a request was refused, and 4 "
		   "if a request has to wait.",
	.operand_count = { 0, 1 },
	.run = work,
};

const struct verb verb_job_recover = {
	.name = "job recover",
	.summary = "Seal the jobs that were killed, and remove their guests",
	.details = "job run, job work, job list and cleanup do this too.",
	.lenient = true,
	.run = recover,
};
