/* Time, always as nanoseconds in an int64_t. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define MILLISECOND INT64_C(1000000)
#define SECOND (1000 * MILLISECOND)
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)
#define NEVER INT64_MAX

/* For the record: UTC, which can step. */
int64_t clock_wall(void);

/* For deadlines: never steps. */
int64_t clock_steady(void);

int64_t clock_of(struct timespec time);
void clock_sleep(int64_t duration);

static inline int64_t clock_sooner(int64_t a, int64_t b)
{
	return a < b ? a : b;
}

/* A time plus a span, either of which may be NEVER. */
static inline int64_t clock_after(int64_t time, int64_t span)
{
	return time > NEVER - span ? NEVER : time + span;
}

/* The timeout for poll() that ends no earlier than a steady deadline; -1 for NEVER. */
int clock_poll_timeout(int64_t deadline);

struct clock_text {
	char text[40];
};

/* RFC 3339 in UTC with microseconds, so that such texts sort by time. */
struct clock_text clock_format(int64_t wall);

/* The same in whole seconds. NEVER is "never". */
struct clock_text clock_format_brief(int64_t wall);

/* Reads RFC 3339 in UTC, or HTTP's "Fri, 24 May 2013 00:00:00 GMT". Past 2261 is NEVER. */
bool clock_parse(const char *text, int64_t *wall);
