#include "search/run_filter.h"

#include <ctype.h>
#include <fnmatch.h>

#include "core/clock.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"

int run_filter_parse_time(const char *text, bool is_end, int64_t *time, struct err *e)
{
	scoped_free char *day = text_format("%sT00:00:00Z", text);
	int64_t age;

	if (clock_parse(day, time)) {
		*time = is_end ? clock_after(*time, DAY - 1) : *time;
	} else if (!clock_parse(text, time)) {
		/* A bare number would be seconds, and is more likely a year. */
		if (!*text || !isalpha((unsigned char)text[strlen(text) - 1]) ||
		    units_duration(text, &age, e) < 0)
			return err_usage(e, "write a day as 2026-12-25, a time as "
					    "2026-12-25T08:53:33Z, or an age as 7d");
		*time = clock_wall() - age;
	}
	return 0;
}

bool run_filter_takes_guest(const struct run_filter *filter, const char *name)
{
	for (size_t i = 0; i < filter->guests.count; i++) {
		if (fnmatch(filter->guests.items[i], name, 0) == 0)
			return true;
	}
	return !filter->guests.count;
}

bool run_filter_takes(const struct run_filter *filter, const struct item *run, int64_t ended)
{
	return ended >= filter->since && run_filter_takes_guest(filter, run->name) &&
	       (filter->until == NEVER || spool_id_time(&run->run) <= filter->until);
}

bool run_filter_takes_verdict(const struct run_filter *filter, const char *verdict)
{
	return !filter->verdicts.count || names_has(&filter->verdicts, verdict);
}

void run_filter_free(struct run_filter *filter)
{
	names_free(&filter->guests);
	names_free(&filter->verdicts);
}
