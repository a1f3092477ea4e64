/*
 * Working off a profile's requests. Each job is a process of its own, and one more stores and posts
 * what they have sealed, so that a slow store holds up no guest. The folder is looked at again
 * every moment, since a path unit can fire while a caller is still writing.
 */
#pragma once

#include "core/config/config.h"
#include "evidence/spool.h"

/*
 * Returns once the folder is empty and all is published. The status is a finding if a job failed or
 * a request was refused, and "later" if something must be tried again; a request then stays.
 */
must_check int worker_run(const struct config *config, const struct spool *spool,
			  const struct config_job *section, struct err *e);
