#include "report/findings/gateway_row.h"

#include "core/buffer.h"
#include "report/findings/ignore_list.h"

bool passage_is_routine(const struct passage *p)
{
	return passage_is(p, PASSAGE_DECISION, "refused") &&
	       (passage_is(p, PASSAGE_REASON, "dns_type") || passage_is(p, PASSAGE_TYPE, "PTR"));
}

static enum passage_rank rank_of(const struct passage *p)
{
	if (passage_is(p, PASSAGE_DECISION, "refused"))
		return passage_is_routine(p) ? PASSAGES_ROUTINE : PASSAGES_REFUSED;
	return passage_is(p, PASSAGE_CLASS, "write") ? PASSAGES_WRITE : PASSAGES_OTHER;
}

static uint64_t sum(uint64_t a, uint64_t b)
{
	return a > INT64_MAX || b > INT64_MAX - a ? INT64_MAX : a + b;
}

/* NULL if there is no room. */
static const char *keep(struct map *texts, const char *text)
{
	const void *kept = map_add_text(texts, text, NULL);

	return kept ? map_key(texts, kept) : NULL;
}

static struct passage *row_for(struct findings *f, const struct passage *one, bool aside)
{
	struct map *map = &f->passages[rank_of(one)];
	scoped_buffer struct buffer key = { 0 };
	bool fresh;

	for (size_t i = 0; i < PASSAGE_RULE; i++)
		buffer_add(&key, one->texts[i], strlen(one->texts[i]) + 1);
	buffer_format(&key, "%d %d", one->port, one->unclosed);

	struct passage *row = map_add(map, key.data, key.len, &fresh);

	if (!fresh)
		return row;

	const char *rule = keep(&f->passage_rules, one->texts[PASSAGE_RULE]);

	f->totals.cuts[CUT_PASSAGES] += !rule;
	*row = (struct passage){ { one->seen.first, one->seen.last, 0, aside },
				 { map_key(map, row), [PASSAGE_RULE] = rule ? rule : "" },
				 one->port,
				 one->unclosed };
	for (size_t i = 1; i < PASSAGE_RULE; i++)
		row->texts[i] = row->texts[i - 1] + strlen(row->texts[i - 1]) + 1;
	return row;
}

/* Apart from the rows, so that a full table cannot hide a refusal from the verdict. */
static void count_flags(struct totals *t, const struct passage *one)
{
	if (rank_of(one) == PASSAGES_REFUSED)
		t->gateway_refused = sum(t->gateway_refused, one->seen.count);
	t->gateway_audited += one->audited;
	t->gateway_trimmed += !passage_is(one, PASSAGE_REMOVED, "");
}

void passage_add(struct findings *f, const struct passage *one, const char *detail)
{
	const bool aside = aside_has_passage(f->aside, one);
	struct passage *row = row_for(f, one, aside);

	findings_name(f, one->texts[PASSAGE_NAME],
		      passage_is_routine(one) && passage_is(one, PASSAGE_TYPE, "PTR"));
	if (!aside)
		count_flags(&f->totals, one);
	if (!row) {
		f->totals.cuts[CUT_PASSAGES] = sum(f->totals.cuts[CUT_PASSAGES], one->seen.count);
		return;
	}
	if (one->seen.first.time < row->seen.first.time)
		row->seen.first = one->seen.first;
	if (one->seen.last > row->seen.last)
		row->seen.last = one->seen.last;
	row->seen.count = sum(row->seen.count, one->seen.count);
	for (size_t side = 0; side < 2; side++)
		row->bytes[side] = sum(row->bytes[side], one->bytes[side]);
	if (aside)
		return;

	const struct event event = { one->seen.first, .passage = row,
				     .detail = keep(&f->passage_details, detail),
				     .bytes = { one->bytes[0], one->bytes[1] }, .guest_port = -1 };

	if (event.detail)
		findings_add_event(f, &event);
	else
		f->totals.cuts[CUT_TIMELINE]++;
}
