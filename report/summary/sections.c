#include "report/summary/sections.h"

#include <inttypes.h>

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "report/findings/findings.h"

/* What is cut off at the end should be what matters least. */
enum rank {
	RANK_FORGED,
	RANK_BLOCKED,
	RANK_PASSED,
	RANK_EXCUSED,
	RANK_IN_SCAN,
};

static void add_row(struct section *section, const void *row, bool ignored)
{
	section->ignored += ignored;
	if (ignored)
		return;
	APPEND(section->rows, section->count, row);
}

static enum rank rank_of(const struct destination *d)
{
	if (d->scan)
		return RANK_IN_SCAN;
	if (d->excuse)
		return RANK_EXCUSED;
	if (d->place->decision->forged)
		return RANK_FORGED;
	return decision_blocks(d->place->decision) ? RANK_BLOCKED : RANK_PASSED;
}

static int compare_destinations(const void *left, const void *right)
{
	const struct destination *a = *(const struct destination *const *)left;
	const struct destination *b = *(const struct destination *const *)right;
	const uint64_t sent[2] = { a->amounts.bytes[SIDE_GUEST], b->amounts.bytes[SIDE_GUEST] };

	if (rank_of(a) != rank_of(b))
		return COMPARE(rank_of(a), rank_of(b));
	if (rank_of(a) == RANK_PASSED && sent[0] != sent[1])
		return COMPARE(sent[1], sent[0]);
	return COMPARE(a->seen.first.frame, b->seen.first.frame);
}

static int compare_hosts(const void *left, const void *right)
{
	const struct host *a = *(const struct host *const *)left;
	const struct host *b = *(const struct host *const *)right;

	if (!a->excuse != !b->excuse)
		return a->excuse ? 1 : -1;
	if (a->bytes[SIDE_GUEST] != b->bytes[SIDE_GUEST])
		return COMPARE(b->bytes[SIDE_GUEST], a->bytes[SIDE_GUEST]);
	return COMPARE(a->first.frame, b->first.frame);
}

/* A request has its row only once it is answered, which is not the order in which it was made. */
static int compare_observations(const void *left, const void *right)
{
	const struct observation *a = *(const struct observation *const *)left;
	const struct observation *b = *(const struct observation *const *)right;

	if (!a->excuse != !b->excuse)
		return a->excuse ? 1 : -1;
	return COMPARE(a->order, b->order);
}

static int compare_events(const void *left, const void *right)
{
	const struct event *a = left;
	const struct event *b = right;

	if (a->mark.time != b->mark.time)
		return COMPARE(a->mark.time, b->mark.time);
	return COMPARE(a->order, b->order);
}

static void add_gateway_rows(struct section *section, const struct tables *tables, bool excused)
{
	for (size_t rank = 0; rank < GATEWAY_ROW_RANKS; rank++) {
		map_each(&tables->gateway_rows[rank], const struct gateway_row, row) {
			if ((row->excuse != EXCUSE_NONE) == excused)
				add_row(section, row, row->seen.ignored);
		}
	}
}

static void add_timeline(struct section *timeline, struct tables *tables)
{
	SORT(tables->events, tables->event_count, compare_events);
	for (size_t i = 0; i < tables->event_count; i++) {
		const struct event *v = &tables->events[i];

		/* A flow may turn out to be set aside only when it names its host. */
		add_row(timeline, v,
			v->destination && !v->observation && v->destination->seen.ignored);
	}
}

void report_init(struct report *r, const struct input_reader *input,
		 const struct findings *findings, size_t row_limit)
{
	struct tables *tables = findings->tables;
	struct section *s = r->sections;

	*r = (struct report){ input, tables, findings, .row_limit = row_limit };
	memcpy(s, section_layouts, sizeof(section_layouts));
	map_each(&tables->hosts, const struct host, host)
		add_row(&s[SECTION_HOSTS], host, false);
	tables_each_destination(tables, const struct destination, d)
		add_row(&s[d->place->noise ? SECTION_ROUTINE : SECTION_DESTINATIONS], d,
			d->seen.ignored);
	json_each_item(findings->scan_rows, i, scan)
		add_row(&s[SECTION_SCANS], scan, false);
	add_gateway_rows(&s[SECTION_GATEWAY], tables, false);
	add_gateway_rows(&s[SECTION_GATEWAY], tables, true);
	for (size_t kind = 0; kind < OBSERVATION_KINDS; kind++) {
		map_each(&tables->observations[kind], const struct observation, o)
			add_row(&s[SECTION_QUESTIONS + kind], o, o->seen.ignored);
		SORT(s[SECTION_QUESTIONS + kind].rows, s[SECTION_QUESTIONS + kind].count,
		     compare_observations);
	}
	SORT(s[SECTION_HOSTS].rows, s[SECTION_HOSTS].count, compare_hosts);
	SORT(s[SECTION_DESTINATIONS].rows, s[SECTION_DESTINATIONS].count, compare_destinations);

	add_timeline(&s[SECTION_TIMELINE], tables);
}

void report_fold(struct report *r, bool without_hosts)
{
	struct section *s = &r->sections[SECTION_DESTINATIONS];
	size_t kept = 0;

	for (size_t i = 0; i < s->count; i++) {
		const struct destination *d = s->rows[i];
		const bool shown_elsewhere =
			(d->has_host && !d->place->decision->forged) || d->gateway;

		if (!d->scan && !(without_hosts && shown_elsewhere))
			s->rows[kept++] = d;
	}
	s->count = kept;
	if (without_hosts)
		s->title = "Destinations that were only tried";
}

void report_free(struct report *report)
{
	for (size_t i = 0; i < SECTIONS; i++)
		free(report->sections[i].rows);
	json_decref(report->head);
}

const char *report_noun(const char *key)
{
	static const char *const nouns[][2] = {
		{ "frames", "frame" },
		{ "names", "name" },
		{ "findings", "finding" },
		{ "hosts", "host" },
		{ "gateway", "gateway row" },
		{ "destinations", "destination" },
		{ "scans", "scan" },
		{ "dns_questions", "DNS question" },
		{ "dns_answers", "DNS answer" },
		{ "tls", "TLS hello" },
		{ "http", "HTTP request" },
		{ "console_events", "console event" },
		{ "routine", "routine row" },
		{ "timeline", "timeline event" },
	};

	for (size_t i = 0; i < ARRAY_LEN(nouns); i++) {
		if (text_equal(key, nouns[i][0]))
			return nouns[i][1];
	}
	return "row";
}

char *report_plain(const char *text)
{
	char *plain = mem_zeroed(strlen(text) * TEXT_ESCAPE_GROWTH + 1, 1);

	text_escape_into(plain, (const uint8_t *)text, strlen(text), "\\");
	return plain;
}

char *report_cell(const json_t *row, const struct column *column)
{
	const char *text = json_get_text(row, column->key);
	const uint64_t number = json_get_count(row, column->key);

	if (json_is_integer(json_object_get(row, column->key)))
		return column->cell == CELL_BYTES ? text_copy(units_format_size(number).text)
						  : text_format("%" PRIu64, number);
	if (json_get_flag(row, column->key))
		return text_copy("yes");
	if (column->cell == CELL_BYTES && json_get_flag(row, "unclosed"))
		return text_copy("unknown");
	if (column->cell == CELL_TIME && strchr(text, 'T'))
		return text_format("%.12s", strchr(text, 'T') + 1);

	scoped_free char *plain = report_plain(text);

	if (text_equal(column->key, "name") &&
	    text_equal(json_get_text(row, "name_source"), "guest") &&
	    !json_get_flag(row, "through_gateway"))
		return text_format("%s (claimed)", plain);
	if (text_equal(column->key, "protocol") &&
	    text_equal(json_get_text(row, "direction"), "inbound"))
		return text_format("%s (in)", plain);
	return text_copy(plain);
}
