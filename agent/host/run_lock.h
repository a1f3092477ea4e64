/*
 * Who owns a guest's name. Liveness is a kernel lock, never a process id: it cannot be inherited
 * by a stranger, and it holds for a frozen process and ends with a dead one.
 */
#pragma once

#include <stdbool.h>

#include "evidence/spool.h"

#define RUN_LOCK_FILE "lock"
#define RUN_LOCK_CONTROL "control"

struct run_lock {
	char *path; /* the run folder; NULL if nothing is locked */
	int dir;
	int fd;
};

/*
 * Takes the name, once any salvage and any orphaned recorder are done. With live, others see a
 * live run from now on. Returns 1, or 0 if a live run has the name, or -1.
 */
must_check int run_lock_take(struct run_lock *lock, const struct spool *spool, const char *name,
			     bool live, struct err *e);

/* A descriptor for the recorder to hold. Nobody can take the name while it is open anywhere. */
must_check int run_lock_for_writer(const struct run_lock *lock, struct err *e);

/* Gives the name up, and removes the run folder if nothing is left in it. */
void run_lock_release(struct run_lock *lock);
#define scoped_run_lock __attribute__((cleanup(run_lock_release)))

/* Looks without taking anything. */
bool run_lock_is_live(const struct spool *spool, const char *name);
