#include "report/collect/gateway_row.h"

#include "core/buffer.h"
#include "firewall/policy/gateway_lists.h"
#include "report/tables/expectations.h"
#include "report/tables/naming.h"

static enum gateway_row_rank rank_of(const struct gateway_row *p)
{
	if (gateway_row_is_refused(p))
		return gateway_row_is_routine(p) ? GATEWAY_ROWS_ROUTINE : GATEWAY_ROWS_REFUSED;
	return gateway_row_is(p, GATEWAY_ROW_CLASS, "write") ? GATEWAY_ROWS_WRITE
							     : GATEWAY_ROWS_OTHER;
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

static struct gateway_row *row_for(struct tables *tables, const struct gateway_row *one,
				   bool ignored)
{
	struct map *map = &tables->gateway_rows[rank_of(one)];
	scoped_buffer struct buffer key = { 0 };
	bool fresh;

	for (size_t i = 0; i < GATEWAY_ROW_RULE; i++)
		buffer_add(&key, one->texts[i], strlen(one->texts[i]) + 1);
	buffer_format(&key, "%d %d %d %d", one->port, one->unclosed, one->excuse, one->inspected);

	struct gateway_row *row = map_add(map, key.data, key.len, &fresh);

	if (!fresh)
		return row;

	const char *rule = keep(&tables->gateway_rules, one->texts[GATEWAY_ROW_RULE]);

	tables->totals.cuts[CUT_GATEWAY_ROWS] += !rule;
	*row = (struct gateway_row){ { one->seen.first, one->seen.last, 0, ignored },
				     { map_key(map, row), [GATEWAY_ROW_RULE] = rule ? rule : "" },
				     one->port,
				     one->unclosed,
				     .excuse = one->excuse,
				     .inspected = one->inspected,
				     .simulated = one->simulated };
	for (size_t i = 1; i < GATEWAY_ROW_RULE; i++)
		row->texts[i] = row->texts[i - 1] + strlen(row->texts[i - 1]) + 1;
	return row;
}

/* Apart from the rows, so that a full table cannot hide a refusal from the verdict. */
static void count_flags(struct totals *t, const struct gateway_row *one)
{
	if (rank_of(one) == GATEWAY_ROWS_REFUSED)
		t->gateway_refused = sum(t->gateway_refused, one->seen.count);
	t->gateway_audited += one->audited;
	t->gateway_trimmed += !gateway_row_is(one, GATEWAY_ROW_REMOVED, "");
}

/* That a name is expected does not explain a cap that was met, or a false SNI. */
static bool is_expected(struct tables *tables, const struct gateway_row *p)
{
	if (gateway_row_is_refused(p) && !gateway_row_is(p, GATEWAY_ROW_REASON, "not_listed") &&
	    !gateway_row_is(p, GATEWAY_ROW_REASON, "method") &&
	    !gateway_row_is(p, GATEWAY_ROW_REASON, "dns_type") &&
	    !gateway_row_is(p, GATEWAY_ROW_REASON, "denied_address"))
		return false;
	return ignore_list_has_row(expectations_at(tables->expected, p->seen.last), p);
}

void gateway_row_excuse(struct tables *tables, struct gateway_row *row, enum excuse excuse)
{
	if (!row->excuse && !row->seen.ignored && rank_of(row) == GATEWAY_ROWS_REFUSED)
		tables->totals.gateway_refused -= row->seen.count;
	row->excuse = row->excuse ? row->excuse : excuse;
}

void gateway_row_add(struct tables *tables, struct gateway_row *one, const char *detail)
{
	one->excuse = is_expected(tables, one) ? EXCUSE_EXPECTED : EXCUSE_NONE;

	const bool routine =
		gateway_row_is_routine(one) && gateway_row_is(one, GATEWAY_ROW_TYPE, "PTR");
	const bool ignored = ignore_list_has_row(tables->ignored, one);
	struct gateway_row *row = row_for(tables, one, ignored);

	/* A connection that named no host is logged under its address, which has a row of its own.
	 */
	if (!*one->texts[GATEWAY_ROW_BOUND] || !name_is_address(one->texts[GATEWAY_ROW_NAME]))
		naming_note(tables, one->texts[GATEWAY_ROW_NAME], !routine && !one->excuse);
	if (!ignored && !one->excuse)
		count_flags(&tables->totals, one);
	if (!row) {
		tables->totals.cuts[CUT_GATEWAY_ROWS] =
			sum(tables->totals.cuts[CUT_GATEWAY_ROWS], one->seen.count);
		return;
	}
	if (one->seen.first.time < row->seen.first.time)
		row->seen.first = one->seen.first;
	if (one->seen.last > row->seen.last)
		row->seen.last = one->seen.last;
	row->seen.count = sum(row->seen.count, one->seen.count);
	for (size_t side = 0; side < 2; side++)
		row->bytes[side] = sum(row->bytes[side], one->bytes[side]);
	if (ignored)
		return;

	const struct event event = { one->seen.first, .entry = row,
				     .detail = keep(&tables->gateway_details, detail),
				     .bytes = { one->bytes[0], one->bytes[1] }, .guest_port = -1 };

	if (event.detail)
		tables_add_event(tables, &event);
	else
		tables->totals.cuts[CUT_TIMELINE]++;
}
