#include "upload/s3/retry_deadline.h"

#include "core/clock.h"

void patience_succeed(struct patience *patience)
{
	pthread_mutex_lock(&patience->lock);
	patience->succeeded_at = clock_steady();
	patience->trouble_since = 0;
	pthread_mutex_unlock(&patience->lock);
}

void patience_fail(struct patience *patience, int64_t since, const struct err *cause)
{
	pthread_mutex_lock(&patience->lock);
	if (!patience->halted && !patience->trouble_since) {
		patience->trouble_since =
			since > patience->succeeded_at ? since : patience->succeeded_at;
		patience->cause = *cause;
	}
	pthread_mutex_unlock(&patience->lock);
}

void patience_halt(struct patience *patience, const struct err *cause)
{
	pthread_mutex_lock(&patience->lock);
	if (!patience->halted)
		patience->cause = *cause;
	patience->halted = true;
	pthread_mutex_unlock(&patience->lock);
}

bool patience_is_over(struct patience *patience, struct err *e)
{
	pthread_mutex_lock(&patience->lock);
	patience->halted |= patience->trouble_since &&
			    clock_steady() - patience->trouble_since >= patience->limit;
	const bool over = patience->halted;

	if (over)
		*e = patience->cause;
	pthread_mutex_unlock(&patience->lock);
	return over;
}
