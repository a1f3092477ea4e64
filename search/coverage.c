#include "search/coverage.h"

void coverage_init(struct coverage *coverage)
{
	*coverage = (struct coverage){ .missed = { sizeof(const char *) },
				       .reasons = { sizeof(struct miss_reason) } };
}

void coverage_miss(struct coverage *coverage, const struct item *item, const char *reason)
{
	const struct item run = item_in(item, AREA_EVIDENCE);
	bool fresh;
	const char **missed = map_add_text(&coverage->missed, item_format(&run).text, &fresh);

	if (!fresh)
		return;
	struct miss_reason *shared = map_add_text(&coverage->reasons, reason, NULL);

	*missed = map_key(&coverage->reasons, shared);
	if (!shared->count++)
		shared->first = map_key(&coverage->missed, missed);
}

bool coverage_has_missed(const struct coverage *coverage, const struct item *item)
{
	const struct item run = item_in(item, AREA_EVIDENCE);

	return coverage->missed.count && map_find_text(&coverage->missed, item_format(&run).text);
}

void coverage_free(struct coverage *coverage)
{
	map_free(&coverage->missed);
	map_free(&coverage->reasons);
}
