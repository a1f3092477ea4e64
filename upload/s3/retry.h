/* The retry rule: for one request, and for all together. s3_error.h says what is worth it. */
#pragma once

#include <pthread.h>

#include "core/err.h"

struct retry {
	int64_t timeout;
	int64_t began; /* steady, as the next: of the present attempt */
	int64_t failing_since;
	int failures;
};

/* An attempt has failed. Pauses and returns true, unless it was the last. */
bool retry_after_pause(struct retry *retry);

/*
 * When all threads stop trying. One request that fails for good may be one bad key; the store is
 * away only once nothing else has got through for the whole limit.
 */
struct retry_deadline {
	pthread_mutex_t lock;
	int64_t limit;
	int64_t succeeded_at;  /* steady */
	int64_t trouble_since; /* or 0 */
	bool halted;
	struct err cause;
};

void retry_deadline_succeed(struct retry_deadline *deadline);

/* A request that first failed at since has used up its attempts. */
void retry_deadline_fail(struct retry_deadline *deadline, int64_t since, const struct err *cause);

/* No other request can fare better. */
void retry_deadline_halt(struct retry_deadline *deadline, const struct err *cause);

/* If so, fills e. */
bool retry_deadline_is_over(struct retry_deadline *deadline, struct err *e);
