/*
 * Who owns a guest's name. Liveness is a kernel lock, never a process id: it cannot be inherited
 * by a stranger, and it holds for a frozen process and ends with a dead one.
 */
#pragma once

#include <stdbool.h>

#include "evidence/spool.h"

#define CLAIM_CONTROL "control"

struct claim {
	char *path; /* the run folder; NULL if nothing is claimed */
	int dir;
	int lock;
};

/*
 * Takes the name, once any salvage and any orphaned recorder are done. With live, others see a
 * live run from now on. Returns 1, or 0 if a live run has the name, or -1.
 */
must_check int claim_take(struct claim *claim, const struct spool *spool, const char *name,
			  bool live, struct err *e);

/* A descriptor for the recorder to hold. Nobody can take the name while it is open anywhere. */
must_check int claim_for_writer(const struct claim *claim, struct err *e);

/* Gives the name up, and removes the run folder if nothing is left in it. */
void claim_release(struct claim *claim);
#define scoped_claim __attribute__((cleanup(claim_release)))

/* Looks without taking anything. */
bool claim_is_live(const struct spool *spool, const char *name);
