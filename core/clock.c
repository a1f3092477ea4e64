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

struct clock_text clock_format_brief(int64_t wall)
{
	struct clock_text out = { "never" };

	if (wall != NEVER)
		TEXT_PUT(out.text, "%.19sZ", clock_format(wall).text);
	return out;
}

bool clock_parse(const char *text, int64_t *wall)
{
	struct tm parts = { 0 };
	const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &parts);
	int64_t fraction = 0;

	if (rest && *rest == '.') {
		for (int64_t step = SECOND / 10; *++rest >= '0' && *rest <= '9'; step /= 10)
			fraction += (*rest - '0') * step;
	}
	if (!rest || (!text_equal(rest, "Z") && !text_equal(rest, "+00:00"))) {
		rest = strptime(text, "%a, %d %b %Y %H:%M:%S GMT", &parts);
		if (!rest || *rest)
			return false;
	}
	const time_t seconds = timegm(&parts);

	if (seconds < 0)
		return false;
	*wall = seconds >= NEVER / SECOND ? NEVER : seconds * SECOND + fraction;
	return true;
}
