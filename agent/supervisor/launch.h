/* The two ways to begin a run. Both first salvage whatever dead runs there are. */
#pragma once

#include "agent/supervisor/client.h"
#include "core/config/spec.h"

/* Runs to the end in this process. command may be NULL. */
must_check int launch_here(const struct spool *spool, struct spec *spec, char *const *command,
			   struct outcome *outcome, struct err *e);

/*
 * Returns once a supervisor is armed: in a unit of its own where systemd can host it, and else
 * detached and logging to syslog. It holds none of the caller's descriptors, since a hypervisor
 * reads a hook's output to its end.
 */
must_check int launch_detached(const struct spool *spool, struct spec *spec, struct err *e);

/* The hidden verb that such a unit runs, with these three arguments. */
#define LAUNCH_SUPERVISE "__supervise"
enum status launch_supervise(const char *state, const char *name, const char *saved_as);

/* Shared by the two kinds of background run. */
struct run;
must_check int launch_in_unit(const struct spool *spool, struct spec *spec, struct err *e);
enum status launch_run_to_end(struct run *run);
