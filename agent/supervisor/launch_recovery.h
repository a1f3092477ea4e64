/* Salvaging other guests' dead runs beside a start, which does not wait for it. */
#pragma once

#include "evidence/spool.h"

/* The hidden verb of that process. Its arguments are those of launch_recovery_main. */
#define LAUNCH_RECOVER "__recover"

/*
 * Starts the process if a guest other than this one has left something to salvage: in a unit of its
 * own where systemd can host it, and else detached. It holds none of the caller's descriptors, and
 * logs to syslog. Failures are logged, and stop nothing.
 */
void launch_recovery(const struct spool *spool, const char *except);

/* group is the spool's, as a number. */
enum status launch_recovery_main(const char *state, const char *except, const char *group);
