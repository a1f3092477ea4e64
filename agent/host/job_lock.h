/*
 * Which guests a job has taken. jobs/run/NAME/ is locked as a run's folder is, and holds the job's
 * disks. The job arms and seals that run itself, so the hooks leave it alone.
 */
#pragma once

#include "agent/host/run_lock.h"

/* A job's libvirt domain is called this, and then its run's name. */
#define JOB_DOMAIN_PREFIX "tapwitness-job-"
/* In the job's folder, from before it touches a guest until nothing is left of it. */
#define JOB_RECORD "job.json"

/* Opens jobs/, making it if need be. -1 with errno set. */
int job_folder_open(const struct spool *spool);

/* As run_lock_take for a live run. */
must_check int job_lock_take(struct run_lock *lock, const struct spool *spool, const char *name,
			     struct err *e);

bool job_lock_is_held(const struct spool *spool, const char *name);

/* The caller frees it. */
char *job_record_path(const struct spool *spool, const char *name);

/* Also true once its job has died, while the guest still has the sample and is not rolled back. */
bool job_has_guest(const struct spool *spool, const char *name);

/* The names that have such a folder: a job runs there, or has died there. */
must_check int job_lock_list(const struct spool *spool, struct names *names, struct err *e);

/* For a hook at the start of a job's guest. Fails unless the job lives and has armed its run. */
must_check int job_lock_admit(const struct spool *spool, const char *name, struct err *e);
