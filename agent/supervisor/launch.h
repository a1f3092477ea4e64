/*
 * The two ways to begin a run. Both salvage the guest's own dead run first, and leave those of
 * other guests to a process of their own.
 */
#pragma once

#include "agent/supervisor/control.h"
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
