/*
 * Starting on_sealed for every bundle, also when the run is killed just after the signature.
 * The seal leaves the journal behind as RUN-ID.sealed, and that goes only once the command has
 * been started. A kill in between may start the command twice, but cannot lose it.
 */
#pragma once

#include "evidence/bundle.h"

/* For a bundle that seal_bundle has just sealed. */
void on_sealed_start(const struct bundle *bundle, const char *name);

/* Starts what a dead run left unstarted. The caller holds the lock of run_dir. */
must_check int on_sealed_resume(const struct spool *spool, const char *name, int run_dir,
				struct err *e);
