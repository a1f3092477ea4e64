/*
 * The supervisor: one process that holds root, the netlink sockets and the signing key for one
 * run, and never reads a byte of the guest's.
 *
 *   armed -> recording -> (rollover -> recording)... -> COMMAND ended -> drained -> sealed
 */
#pragma once

#include "agent/supervisor/run.h"

/*
 * Returns once every ring and file is in place, so that the guest may start. After an error
 * nothing is left behind. command may be NULL. spec and spool must outlive the run.
 */
struct run *supervisor_arm(const struct spool *spool, struct spec *spec, char *const *command,
			   struct err *e);

/* Starts COMMAND, records to the end, seals and frees the run. */
must_check int supervisor_run(struct run *run, struct outcome *outcome, struct err *e);

/* The same in the background, where the outcome goes to the log. */
enum status supervisor_run_logged(struct run *run);

/* run_lock_take, with an error if the name has a live run. */
must_check int supervisor_take_lock(struct run_lock *lock, const struct spool *spool,
				    const char *name, bool live, struct err *e);
