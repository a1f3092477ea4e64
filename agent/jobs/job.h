/*
 * One job, from a sample to a sealed bundle. This process takes a slot, makes the disks, has a
 * supervisor arm the run, starts the guest and waits for it; job_end.h has the rest. Whatever goes
 * wrong once the slot is taken becomes the job's outcome, and is sealed.
 */
#pragma once

#include "agent/jobs/disks/sample_disk.h"
#include "agent/jobs/job_end.h"

struct job_order {
	const struct config_job *section;
	const struct sample *sample;
	const json_t *labels; /* KEY=VALUE texts, or NULL */
	/* For a job from the queue, which gets an export; otherwise NULL. It is called once the job
	 * is on record. */
	void (*take_request)(void *context);
	void *context;
};

/*
 * Waits for a guest while other jobs have them all. The error has STATUS_LATER if none came free.
 */
must_check int job_run(const struct config *config, const struct spool *spool,
		       const struct job_order *order, struct job_result *result, struct err *e);

/* From here on, SIGTERM, SIGINT and SIGHUP only make job_is_cancelled true, and a job ends in
 * order. */
void job_catch_signals(void);
bool job_is_cancelled(void);
