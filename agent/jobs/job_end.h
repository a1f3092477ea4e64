/*
 * The end of a job, by the process that ran it or, if that died, by the next call. Each step can be
 * repeated, and the slot keeps its record until all have worked:
 *
 *   stop the guest -> read its results -> seal -> remove tap and rules, or roll back -> history
 */
#pragma once

#include "agent/jobs/drivers/driver.h"
#include "evidence/item.h"

struct job_result {
	struct item run;
	char *summary;      /* the caller's to free; NULL for a job from the queue */
	enum status status; /* a finding unless the guest reported and the bundle is complete */
};

const struct driver *job_driver(enum job_hypervisor hypervisor);

/*
 * An outcome that is still open is taken from the results. Fails if the job has no sealed bundle.
 */
must_check int job_end(struct job_guest *guest, struct job_result *result, struct err *e);

/* Ends the dead job whose record the slot has. It has none afterwards, unless this fails. */
must_check int job_recover(struct slot *slot, struct err *e);

/* Whether a dead job waits for that. */
bool job_any_is_dead(const struct spool *spool);

/* Does so for each, in a process of its own, since it may sign. Logs what fails. */
enum status job_recover_all(const struct config *config, const struct spool *spool);
