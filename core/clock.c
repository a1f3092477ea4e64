#include "core/clock.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>

#include "core/text.h"

int64_t clock_of(struct timespec time)
{
	return (int64_t)time.tv_sec * SECOND + time.tv_nsec;
}

static int64_t read_clock(clockid_t id)
{
	struct timespec now = { 0 };

	clock_gettime(id, &now);
	return clock_of(now);
}

int64_t clock_wall(void)
{
	return read_clock(CLOCK_REALTIME);
}

int64_t clock_steady(void)
{
	return read_clock(CLOCK_MONOTONIC);
}

void clock_sleep(int64_t duration)
{
	struct timespec left = { .tv_sec = duration / SECOND, .tv_nsec = duration % SECOND };

	while (nanosleep(&left, &left) < 0 && errno == EINTR)
		continue;
}

int clock_poll_timeout(int64_t deadline)
{
	if (deadline == NEVER)
		return -1;
	const int64_t left = (deadline - clock_steady() + MILLISECOND - 1) / MILLISECOND;

	return left < 0 ? 0 : (int)clock_sooner(left, INT_MAX);
}

struct clock_text clock_format(int64_t wall)
{
	const time_t seconds = wall / SECOND;
	struct clock_text out;
	struct tm parts = { 0 };

	gmtime_r(&seconds, &parts);
	const size_t len = strftime(out.text, sizeof(out.text), "%Y-%m-%dT%H:%M:%S", &parts);

	text_put(out.text + len, sizeof(out.text) - len, ".%06" PRId64 "Z", wall % SECOND / 1000);
	return out;
}
