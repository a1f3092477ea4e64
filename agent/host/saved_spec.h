/*
 * run/NAME/order-ID: a run's settings, for a supervisor that systemd starts and may restart. It
 * exists for as long as that run is wanted.
 */
#pragma once

#include "agent/host/run_lock.h"
#include "core/config/spec.h"

/* Writes the file that spec->saved_as names. */
must_check int saved_spec_write(const struct spool *spool, const struct spec *spec, struct err *e);

/* Fills a fresh spec, and the spool's group. Returns 1, or 0 if the run is no longer wanted. */
must_check int saved_spec_read(struct spool *spool, const char *name, const char *saved_as,
			       struct spec *spec, struct err *e);

/* A supervisor that cannot arm leaves its error in that file, for whoever started it. */
void saved_spec_write_error(const struct spool *spool, const struct spec *spec,
			    const struct err *why);
bool saved_spec_read_error(const struct spool *spool, const struct spec *spec, struct err *why);

void saved_spec_remove(const struct spool *spool, const struct spec *spec);

/* Removes a locked guest's saved specs: all of them, or only those from before this boot. */
void saved_spec_cancel(const struct run_lock *lock, bool all);
