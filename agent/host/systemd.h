/* What is asked of systemd, where it runs: transient units, and word that a run is armed. */
#pragma once

#include "core/io.h"

/*
 * Whether a unit would see the same links and the same state folder as this process. If not, a
 * run must stay in the caller's namespaces.
 */
bool systemd_can_host(const char *state);

/* Whether this process is part of a unit, whose end would take any child with it. */
bool systemd_is_hosting(void);

/* Fills argv with a call of systemd-run for the command. properties ends with NULL. */
void systemd_run_argv(struct names *argv, const char *unit, const char *const *properties,
		      const struct names *command);

void systemd_notify_ready(void);
