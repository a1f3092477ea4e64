/* The two ways to begin a run. Both first salvage whatever dead runs there are. */
#pragma once

#include "agent/client.h"
#include "core/spec.h"

/* Runs to the end in this process. command may be NULL. */
must_check int launch_here(const struct spool *spool, struct spec *spec, char *const *command,
			   struct outcome *outcome, struct err *e);

/*
 * Returns once a detached supervisor is armed. That one holds none of the caller's descriptors,
 * since a hypervisor reads a hook's output to its end, and logs to syslog.
 */
must_check int launch_detached(const struct spool *spool, struct spec *spec, struct err *e);
