/* What a manifest's "job" says: how the job ended, and how far its guest got. See docs/jobs.md. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#define BUNDLE_RESULTS "results"
#define BUNDLE_HYPERVISOR_LOG "hypervisor.log"

enum job_outcome {
	JOB_UNFINISHED, /* the run ended before the job had its say */
	JOB_REPORTED,
	JOB_SILENT, /* the guest stopped with no whole report */
	JOB_DEADLINE,
	JOB_FAILED,
	JOB_INTERRUPTED,
};

/* From STAGE_COMMAND on, this is the guest's own word. */
enum job_stage {
	STAGE_PREPARING,
	STAGE_BOOTING,
	STAGE_COMMAND,
	STAGE_RESULTS,
	STAGE_REPORTED,
};

/* What is missing or unknown reads as the first of each. */
enum job_outcome job_outcome_of(const json_t *job);
enum job_stage job_stage_of(const json_t *job);

void job_set_stage(json_t *job, enum job_stage stage);

/* error may be NULL. */
void job_set_outcome(json_t *job, enum job_outcome outcome, const char *error);

/* Whether the host, and not the guest, is why it came to nothing. Its bundle is then "failed". */
static inline bool job_has_failed(const json_t *job)
{
	return job_outcome_of(job) >= JOB_FAILED;
}

#define JOB_FAILED_END_REASON "job_failed"

/* For a job that did not end with its report: what happened, and how far it got. The caller frees
 * it. */
char *job_describe_trouble(const json_t *job);
