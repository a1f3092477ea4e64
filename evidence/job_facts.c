#include "evidence/job_facts.h"

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"

struct term {
	const char *name;
	const char *phrase;
};

static const struct term outcomes[] = {
	[JOB_UNFINISHED] = { "unfinished",
			     "the run ended before its job did, so it has no results" },
	[JOB_REPORTED] = { "reported", "the guest reported" },
	[JOB_SILENT] = { "silent", "the guest stopped without reporting" },
	[JOB_DEADLINE] = { "deadline", "the guest met the host's deadline" },
	[JOB_FAILED] = { "failed", "the job failed" },
	[JOB_INTERRUPTED] = { "interrupted", "the job was interrupted" },
};

static const struct term stages[] = {
	[STAGE_PREPARING] = { "preparing", "the guest was never started" },
	[STAGE_BOOTING] = { "booting", "it was started, but never began the command" },
	[STAGE_COMMAND] = { "command", "it began the command, and wrote no results" },
	[STAGE_RESULTS] = { "results", "its results are damaged, unfinished or over results_size" },
	[STAGE_REPORTED] = { "reported", "it had written its results" },
};

static size_t find(const struct term *terms, size_t count, const char *name)
{
	for (size_t i = 0; i < count; i++) {
		if (text_equal(terms[i].name, name))
			return i;
	}
	return 0;
}

enum job_outcome job_outcome_of(const json_t *job)
{
	return (enum job_outcome)find(outcomes, ARRAY_LEN(outcomes), json_get_text(job, "outcome"));
}

enum job_stage job_stage_of(const json_t *job)
{
	return (enum job_stage)find(stages, ARRAY_LEN(stages), json_get_text(job, "stage"));
}

void job_set_stage(json_t *job, enum job_stage stage)
{
	json_put(job, "stage", json_text(stages[stage].name));
}

void job_set_outcome(json_t *job, enum job_outcome outcome, const char *error)
{
	json_merge(job, json_build("{ss so}", "outcome", outcomes[outcome].name, "error",
				   json_text(error)));
}

char *job_describe_trouble(const json_t *job)
{
	const enum job_outcome outcome = job_outcome_of(job);
	const char *error = json_get_text(job, "error");

	/* Its stage is that of the moment when it was armed. */
	if (outcome == JOB_UNFINISHED)
		return text_copy(outcomes[outcome].phrase);
	return text_format("%s; %s%s%s", outcomes[outcome].phrase, stages[job_stage_of(job)].phrase,
			   *error ? ": " : "", error);
}
