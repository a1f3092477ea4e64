#include "agent/supervisor/host_guard.h"

#include "core/clock.h"
#include "core/io.h"
#include "firewall/host_prefixes.h"

/* Longer than a turn of the main loop takes with the largest policy on a busy host. */
#define GRACE (10 * SECOND)

int host_guard_open(struct host_guard *guard, struct err *e)
{
	*guard = (struct host_guard){ .events = host_watch_open(e) };
	return guard->events < 0 ? -1 : 0;
}

void host_guard_close(struct host_guard *guard)
{
	io_close(&guard->events);
	prefixes_free(&guard->denied);
}

void host_guard_note(struct host_guard *guard, const struct prefixes *host, int64_t at)
{
	if (at >= guard->last_gain)
		guard->first_gain = guard->last_gain = 0;
	else if (at >= guard->first_gain)
		guard->first_gain = guard->last_gain;
	if (prefixes_equal(host, &guard->denied))
		return;
	prefixes_free(&guard->denied);
	for (size_t i = 0; i < host->count; i++)
		prefixes_add(&guard->denied, host->items[i]);
}

static int compare_prefixes(const void *a, const void *b)
{
	return prefix_compare(a, b);
}

static bool is_denied(const struct host_guard *guard, const struct prefix *prefix)
{
	return guard->denied.count && bsearch(prefix, guard->denied.items, guard->denied.count,
					      sizeof(*prefix), compare_prefixes);
}

bool host_guard_is_overdue(struct host_guard *guard)
{
	scoped_prefixes struct prefixes touched = { 0 };
	bool gained = !host_watch_collect(guard->events, &touched);

	/* What goes, or only has its lifetime renewed, is among those that are denied. */
	for (size_t i = 0; i < touched.count && !gained; i++)
		gained = !is_denied(guard, &touched.items[i]);
	if (gained)
		guard->last_gain = clock_steady();
	if (!guard->first_gain)
		guard->first_gain = guard->last_gain;
	return guard->first_gain && clock_steady() - guard->first_gain >= GRACE;
}
