/* Runs part of a verb in a process of its own, so that the rest keeps what that part gives up. */
#pragma once

#include <sys/types.h>

#include "core/err.h"

/* Returns the exit status, or -1 with e set. */
typedef int forked_step(void *context, struct err *e);

/* Returns its process id, or -1. It gets orphan_signal if this process dies. */
must_check pid_t forked_step_start(forked_step *step, void *context, int orphan_signal,
				   struct err *e);

/*
 * Waits for it, and returns its exit status, or -1 if it did not get to give one. It logs its own
 * error. Of what it does to memory, only the size bytes at result come back. Call it with no thread
 * running.
 */
must_check int forked_step_run(forked_step *step, void *context, void *result, size_t size,
			       struct err *e);

/* The same for a step that returns 0 or -1. Its error comes back in e, and is not logged. */
must_check int forked_step_call(forked_step *step, void *context, struct err *e);
