#include "upload/s3/retry.h"

#include <sys/random.h>

#include "core/clock.h"

#define ATTEMPTS 7
/* The pauses double from this part of the timeout, and add up to at most a third of it. */
#define FIRST_PAUSE_DIVISOR 192

bool retry_after_pause(struct retry *r)
{
	const int64_t longest = r->timeout / FIRST_PAUSE_DIVISOR << r->failures;
	uint16_t chance = 0;

	if (r->failures++ == 0)
		r->failing_since = r->began;
	/* Another attempt that takes as long would end after the timeout. */
	if (r->failures == ATTEMPTS ||
	    (r->failures > 1 && 2 * clock_steady() - r->began - r->failing_since > r->timeout))
		return false;
	if (getrandom(&chance, sizeof(chance), 0) < 0)
		chance = UINT16_MAX;
	clock_sleep(longest / 4 + longest / 4 * 3 / UINT16_MAX * chance);
	r->began = clock_steady();
	return true;
}

void retry_deadline_succeed(struct retry_deadline *deadline)
{
	pthread_mutex_lock(&deadline->lock);
	deadline->succeeded_at = clock_steady();
	deadline->trouble_since = 0;
	pthread_mutex_unlock(&deadline->lock);
}

void retry_deadline_fail(struct retry_deadline *deadline, int64_t since, const struct err *cause)
{
	pthread_mutex_lock(&deadline->lock);
	if (!deadline->halted && !deadline->trouble_since) {
		deadline->trouble_since =
			since > deadline->succeeded_at ? since : deadline->succeeded_at;
		deadline->cause = *cause;
	}
	pthread_mutex_unlock(&deadline->lock);
}

void retry_deadline_halt(struct retry_deadline *deadline, const struct err *cause)
{
	pthread_mutex_lock(&deadline->lock);
	if (!deadline->halted)
		deadline->cause = *cause;
	deadline->halted = true;
	pthread_mutex_unlock(&deadline->lock);
}

bool retry_deadline_is_over(struct retry_deadline *deadline, struct err *e)
{
	pthread_mutex_lock(&deadline->lock);
	deadline->halted |= deadline->trouble_since &&
			    clock_steady() - deadline->trouble_since >= deadline->limit;
	const bool over = deadline->halted;

	if (over)
		*e = deadline->cause;
	pthread_mutex_unlock(&deadline->lock);
	return over;
}
