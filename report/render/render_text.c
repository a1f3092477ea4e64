#include <inttypes.h>

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "report/findings/findings.h"
#include "report/render/render.h"

#define COLUMNS_MAX 20
#define CELL_WIDTH_MAX 44
#define FINDINGS_SHOWN 3 /* of each kind */
#define NAMES_WIDTH 400

struct table {
	int widths[COLUMNS_MAX];
	bool shown[COLUMNS_MAX];
};

/* Rows, without --all. */
static const size_t brief_limits[SECTIONS] = {
	[SECTION_HOSTS] = 2000, [SECTION_GATEWAY] = 12,  [SECTION_DESTINATIONS] = 8,
	[SECTION_SCANS] = 3,    [SECTION_QUESTIONS] = 3, [SECTION_TLS] = 3,
	[SECTION_HTTP] = 3,     [SECTION_CONSOLE] = 3
};

/* A long name keeps its end, which says whose it is. */
static char *fit(const json_t *row, const struct column *column, bool all)
{
	scoped_free char *cell = row ? report_cell(row, column) : text_copy(column->title);
	const size_t len = strlen(cell);

	if (all || len <= CELL_WIDTH_MAX)
		return text_copy(len ? cell : "-");
	return text_equal(column->key, "name")
		       ? text_format("...%s", cell + len - CELL_WIDTH_MAX + 3)
		       : text_format("%.*s...", CELL_WIDTH_MAX - 3, cell);
}

static void measure_row(const json_t *row, const struct section *s, bool all, struct table *table)
{
	for (size_t i = 0; s->columns[i].key; i++) {
		const struct column *column = &s->columns[i];
		scoped_free char *cell = fit(row, column, all);
		const int len = (int)strlen(cell);

		if (len > table->widths[i] && len <= CELL_WIDTH_MAX)
			table->widths[i] = len;
		if (all || (column->brief && (!column->sparse || *json_get_text(row, column->key) ||
					      json_get_flag(row, column->key))))
			table->shown[i] = true;
	}
}

static void put_row(const json_t *row, const struct section *s, bool all, const struct table *table,
		    FILE *out)
{
	int owed = 0;

	for (size_t i = 0; s->columns[i].key; i++) {
		const struct column *column = &s->columns[i];

		if (!table->shown[i])
			continue;

		scoped_free char *cell = fit(row, column, all);
		const int len = (int)strlen(cell);
		const bool right = column->cell == CELL_NUMBER || column->cell == CELL_BYTES;
		const int spare = table->widths[i] > len ? table->widths[i] - len : 0;

		(void)fprintf(out, "%*s%s", 2 + owed + (right ? spare : 0), "", cell);
		owed = right ? 0 : spare;
	}
	(void)fputc('\n', out);
}

/* Row 0 is the titles, for which it gives NULL. */
static json_t *row_at(const struct report *r, const struct section *s, size_t number)
{
	return number ? s->describe(r->input, s->rows[number - 1]) : NULL;
}

static void put_section(const struct report *r, const struct section *s, size_t limit, bool all,
			FILE *out)
{
	const size_t shown = all || s->count < limit ? s->count : limit;
	struct table table = { 0 };

	if (!shown)
		return;
	(void)fprintf(out, "\n%s", s->title);
	if (shown < s->count)
		(void)fprintf(out, " (%zu of %zu; --all shows the rest)", shown, s->count);
	(void)fputc('\n', out);
	for (size_t i = 0; i <= shown; i++) {
		scoped_json json_t *row = row_at(r, s, i);

		measure_row(row, s, all, &table);
	}
	for (size_t i = 0; i <= shown; i++) {
		scoped_json json_t *row = row_at(r, s, i);

		put_row(row, s, all, &table, out);
	}
}

static void put_line(const char *label, const char *text, FILE *out)
{
	scoped_free char *plain = report_plain(text);

	(void)fprintf(out, "%-14s%s\n", label, plain);
}

static void put_findings(const struct findings *findings, bool all, FILE *out)
{
	uint64_t shown = 0;

	for (size_t kind = 0; kind < FINDING_KINDS; kind++) {
		json_each_item(findings->lists[kind], i, finding) {
			scoped_free char *frames = render_frames(finding);
			scoped_free char *text =
				text_format("%s [%s]", json_get_text(finding, "text"), frames);

			if (all || i < FINDINGS_SHOWN)
				put_line(shown++ ? "" : "the guest", text, out);
		}
	}
	if (shown < findings->count)
		(void)fprintf(out, "%-14s... and %" PRIu64 " more finding%s%s\n", "",
			      findings->count - shown, text_plural(findings->count - shown),
			      all ? "" : "; see --all");
}

static void put_names(const struct report *r, FILE *out)
{
	const json_t *names = json_object_get(r->head, "new_names");
	size_t shown = 0;

	for (int width = 0; shown < json_array_size(names) && width < NAMES_WIDTH / 2; shown++)
		width += fprintf(out, "%-*s%.*s", shown ? 1 : 14, shown ? "" : "names", NAMES_WIDTH,
				 json_string_value(json_array_get(names, shown)));
	if (shown < json_array_size(names))
		(void)fprintf(out, " and %zu more", json_array_size(names) - shown);
	if (shown)
		(void)fputc('\n', out);
}

static void put_noise(const struct section *routine, FILE *out)
{
	scoped_json json_t *kinds = json_build("{}");
	const char *before = "routine       ";

	for (size_t i = 0; i < routine->count; i++) {
		const struct destination *d = routine->rows[i];

		json_put(kinds, d->place->noise,
			 json_count(json_get_count(kinds, d->place->noise) +
				    d->amounts.frames[SIDE_GUEST] +
				    d->amounts.frames[SIDE_NETWORK]));
	}
	json_each_member(kinds, kind, count) {
		(void)fprintf(out, "%s%lld %s", before, json_integer_value(count), kind);
		before = ", ";
	}
	if (routine->count)
		(void)fputc('\n', out);
}

static void put_lines(const char *title, const json_t *lines, FILE *out)
{
	if (json_array_size(lines))
		(void)fprintf(out, "\n%s\n", title);
	json_each_item(lines, i, line)
		(void)fprintf(out, "  %s\n", json_as_text(line));
}

void render_text(const struct report *r, bool all, FILE *out)
{
	scoped_free char *title = render_title(r);
	scoped_json json_t *facts = render_facts(r);
	const json_t *job = json_object_get(r->head, "job");

	put_line(r->input->manifest ? "bundle" : "capture", title, out);
	put_line("completeness", json_get_text(r->head, "completeness"), out);
	put_line("verdict", json_get_text(r->head, "verdict"), out);
	json_each_item(json_object_get(r->head, "reasons"), i, line)
		put_line("  because", json_get_text(line, "text"), out);
	if (!json_array_size(json_object_get(r->head, "reasons")))
		put_line("  but", json_get_text(r->head, "caution"), out);
	put_findings(r->findings, all, out);
	json_each_item(facts, i, line)
		put_line(json_string_value(json_array_get(line, 0)),
			 json_string_value(json_array_get(line, 1)), out);
	put_noise(&r->sections[SECTION_ROUTINE], out);
	put_names(r, out);
	for (size_t i = 0; i < SECTIONS; i++)
		put_section(r, &r->sections[i], brief_limits[i], all, out);
	put_lines("The end of the console", json_object_get(job, "console_end"), out);
	put_lines("The end of the hypervisor's log", json_object_get(job, "log_end"), out);
}
