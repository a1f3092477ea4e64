#include "capture/host/link_counter.h"

static uint64_t excess(uint64_t a, uint64_t b)
{
	return a > b ? a - b : 0;
}

void ledger_begin(struct ledger *ledger, uint64_t first, bool usable)
{
	ledger->counter = first;
	ledger->usable = usable;
	ledger->unbounded |= !usable;
}

void ledger_bound(struct ledger *ledger, uint64_t counter, bool adopted)
{
	const uint64_t between = excess(counter, ledger->counter);

	if (adopted) {
		ledger->most += between;
		ledger->counter += between;
	} else {
		ledger->early += between;
		ledger_read(ledger, counter);
	}
}

void ledger_missed(struct ledger *ledger)
{
	ledger->unsure = true;
}

void ledger_read(struct ledger *ledger, uint64_t counter)
{
	const uint64_t crossed = excess(counter, ledger->counter);

	ledger->counter += crossed;
	ledger->most += crossed;
	ledger->least += ledger->usable ? crossed : 0;
}

void ledger_end(struct ledger *ledger, bool final)
{
	ledger->unbounded |= !final;
}

void ledger_mark(struct ledger *ledger)
{
	ledger->marked = ledger->least;
}

struct shortfall ledger_settle(struct ledger *ledger, uint64_t written, uint64_t lost)
{
	const uint64_t known = excess(written + lost + ledger->reported, ledger->surplus);
	const uint64_t certain = excess(ledger->marked, known);
	const uint64_t by_counters = ledger->unbounded ? UINT64_MAX : excess(ledger->most, known);
	const uint64_t by_timing = ledger->unsure ? UINT64_MAX : ledger->early;
	const uint64_t possible = by_counters < by_timing ? by_counters : by_timing;
	struct shortfall shortfall = { .count = certain, .estimate = possible > certain };

	if (shortfall.estimate && possible != UINT64_MAX)
		shortfall.count = possible;
	ledger->reported += shortfall.count;
	/* The other direction's losses must not cover for this one's in a later bundle. */
	ledger->surplus += excess(known, ledger->most);
	ledger->unbounded |= lost > 0;
	ledger->early = 0;
	ledger->unsure = false;
	return shortfall;
}
