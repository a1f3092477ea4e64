#include "upload/s3/retry.h"

#include "core/clock.h"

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
