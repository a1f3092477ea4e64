#include "capture/host/link_counter.h"

#include "core/amount.h"

void link_counter_begin(struct link_counter *counter, uint64_t first, bool usable)
{
	counter->value = first;
	counter->usable = usable;
	counter->unbounded |= !usable;
}

void link_counter_bound(struct link_counter *counter, uint64_t value, bool adopted)
{
	const uint64_t between = amount_minus(value, counter->value);

	if (adopted) {
		counter->most += between;
		counter->value += between;
	} else {
		counter->early += between;
		link_counter_read(counter, value);
	}
}

void link_counter_missed(struct link_counter *counter)
{
	counter->unsure = true;
}

void link_counter_read(struct link_counter *counter, uint64_t value)
{
	const uint64_t crossed = amount_minus(value, counter->value);

	counter->value += crossed;
	counter->most += crossed;
	counter->least += counter->usable ? crossed : 0;
}

void link_counter_end(struct link_counter *counter, bool final)
{
	counter->unbounded |= !final;
}

void link_counter_mark(struct link_counter *counter)
{
	counter->marked = counter->least;
}

struct shortfall link_counter_settle(struct link_counter *counter, uint64_t written, uint64_t lost)
{
	const uint64_t known = amount_minus(written + lost + counter->reported, counter->surplus);
	const uint64_t certain = amount_minus(counter->marked, known);
	const uint64_t by_counters =
		counter->unbounded ? UINT64_MAX : amount_minus(counter->most, known);
	const uint64_t by_timing = counter->unsure ? UINT64_MAX : counter->early;
	const uint64_t possible = amount_min(by_counters, by_timing);
	struct shortfall shortfall = { .count = certain, .estimate = possible > certain };

	if (shortfall.estimate && possible != UINT64_MAX)
		shortfall.count = possible;
	counter->reported += shortfall.count;
	/* The other direction's losses must not cover for this one's in a later bundle. */
	counter->surplus += amount_minus(known, counter->most);
	counter->unbounded |= lost > 0;
	counter->early = 0;
	counter->unsure = false;
	return shortfall;
}
