/*
 * When all threads stop trying. One request that fails for good may be one bad key; the store is
 * away only once nothing else has got through for the whole limit.
 */
#pragma once

#include <pthread.h>
#include <stdint.h>

#include "core/err.h"

struct patience {
	pthread_mutex_t lock;
	int64_t limit;
	int64_t succeeded_at;  /* steady */
	int64_t trouble_since; /* or 0 */
	bool halted;
	struct err cause;
};

void patience_succeed(struct patience *patience);

/* A request that first failed at since has used up its attempts. */
void patience_fail(struct patience *patience, int64_t since, const struct err *cause);

/* No other request can fare better. */
void patience_halt(struct patience *patience, const struct err *cause);

/* If so, fills e. */
bool patience_is_over(struct patience *patience, struct err *e);
