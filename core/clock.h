/* Time, always as nanoseconds in an int64_t. */
#pragma once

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

/* The timeout for poll() that ends no earlier than a steady deadline; -1 for NEVER. */
int clock_poll_timeout(int64_t deadline);

struct clock_text {
	char text[40];
};

/* RFC 3339 in UTC with microseconds, so that such texts sort by time. */
struct clock_text clock_format(int64_t wall);
