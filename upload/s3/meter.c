#include "upload/s3/meter.h"

#include <stdio.h>

#include "core/amount.h"
#include "core/clock.h"
#include "core/units.h"

#define BAR "##############################"
#define BAR_WIDTH ((int)sizeof(BAR) - 1)
#define REDRAW (100 * MILLISECOND)
/* Small turns, so that the most threads there can be never wait long enough to look stalled. */
#define TURNS_A_SECOND 128
#define CATCH_UP (20 * MILLISECOND)

size_t meter_admit(struct meter *meter, size_t wanted)
{
	if (!meter->rate)
		return wanted;
	const uint64_t turn = meter->rate / TURNS_A_SECOND;
	const size_t bytes = wanted < turn ? wanted : (size_t)turn;
	const int64_t now = clock_steady();

	pthread_mutex_lock(&meter->lock);
	const int64_t start = meter->free_at > now - CATCH_UP ? meter->free_at : now - CATCH_UP;

	meter->free_at = start + (int64_t)(bytes * (uint64_t)SECOND / meter->rate);
	pthread_mutex_unlock(&meter->lock);
	if (start > now)
		clock_sleep(start - now);
	return bytes;
}

static void draw(struct meter *meter, int64_t now)
{
	const uint64_t done = meter->done < 0 ? 0 : amount_min((uint64_t)meter->done, meter->total);
	const double share = (double)done / (double)meter->total;
	const double seconds = (double)(now - meter->began + REDRAW) / (double)SECOND;

	(void)fprintf(stderr, "\r[%-*.*s] %3.0f%%  %s of %s  %s/s\033[K", BAR_WIDTH,
		      (int)(share * BAR_WIDTH), BAR, 100 * share, units_format_size(done).text,
		      units_format_size(meter->total).text,
		      units_format_size((uint64_t)((double)done / seconds)).text);
	meter->drawn_at = now;
}

void meter_count(struct meter *meter, int64_t bytes)
{
	if (!meter->total)
		return;
	const int64_t now = clock_steady();

	pthread_mutex_lock(&meter->lock);
	meter->began = meter->began ? meter->began : now;
	meter->done += bytes;
	if (now - meter->drawn_at >= REDRAW)
		draw(meter, now);
	pthread_mutex_unlock(&meter->lock);
}

void meter_pause(struct meter *meter)
{
	pthread_mutex_lock(&meter->lock);
	if (meter->drawn_at)
		(void)fprintf(stderr, "\r\033[K");
	meter->drawn_at = 0;
}

void meter_resume(struct meter *meter)
{
	(void)fflush(stdout);
	pthread_mutex_unlock(&meter->lock);
}
