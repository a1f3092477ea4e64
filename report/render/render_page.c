#include <inttypes.h>
#include <openssl/evp.h>

#include "core/clock.h"
#include "core/embed.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "report/findings/findings.h"
#include "report/render/render.h"

EMBED(page_style, "report/render/page.css");
EMBED(page_script, "report/render/page.js");

#define CHART_WIDTH 960.0
#define CHART_HALF 70.0
#define CHART_AXIS 92.0

#define PUT(...) (void)fprintf(out, __VA_ARGS__)

static void put_text(const char *text, FILE *out)
{
	for (; *text; text++) {
		if (strchr("<>&\"'", *text))
			PUT("&#%d;", *text);
		else
			(void)fputc(*text, out);
	}
}

static void put_element(const char *name, const char *text, FILE *out)
{
	scoped_free char *plain = report_plain(text);

	PUT("<%s>", name);
	put_text(plain, out);
	PUT("</%s>", name);
}

static void put_hash(const char *directive, const char *text, FILE *out)
{
	uint8_t hash[EVP_MAX_MD_SIZE] = { 0 };
	uint8_t encoded[2 * EVP_MAX_MD_SIZE];
	unsigned int len = 0;

	EVP_Digest(text, strlen(text), hash, &len, EVP_sha256(), NULL);
	EVP_EncodeBlock(encoded, hash, (int)len);
	PUT("; %s 'sha256-%s'", directive, (const char *)encoded);
}

static void put_findings(const struct report *r, FILE *out)
{
	uint64_t shown = 0;

	if (!r->findings->count)
		return;
	PUT("<section id=\"findings\"><h2>The guest</h2><ul>");
	for (size_t kind = 0; kind < FINDING_KINDS; kind++) {
		json_each_item(r->findings->lists[kind], i, finding) {
			scoped_free char *frames = render_frames(finding);

			PUT("<li>");
			put_element("code", json_get_text(finding, "kind"), out);
			put_element("span", json_get_text(finding, "text"), out);
			put_element("small", frames, out);
			PUT("</li>\n");
			shown++;
		}
	}
	if (shown < r->findings->count)
		PUT("<li><code></code><span>and %" PRIu64 " more finding%s</span></li>",
		    r->findings->count - shown, text_plural(r->findings->count - shown));
	PUT("</ul></section>\n");
}

static void put_facts(const struct report *r, FILE *out)
{
	scoped_json json_t *facts = render_facts(r);

	PUT("<dl><dt>completeness</dt>");
	put_element("dd", json_get_text(r->head, "completeness"), out);
	json_each_item(facts, i, line) {
		put_element("dt", json_string_value(json_array_get(line, 0)), out);
		put_element("dd", json_string_value(json_array_get(line, 1)), out);
	}
	PUT("</dl>\n");
}

static void put_verdict(const struct report *r, FILE *out)
{
	PUT("\n<section id=\"verdict\" data-verdict=\"%s\">", json_get_text(r->head, "verdict"));
	put_element("h2", json_get_text(r->head, "verdict"), out);
	PUT("<ul>");
	json_each_item(json_object_get(r->head, "reasons"), i, line)
		put_element("li", json_get_text(line, "text"), out);
	PUT("</ul>");
	put_element("p", json_get_text(r->head, "caution"), out);
	PUT("</section>\n");
}

static double height_of(uint64_t bytes, uint64_t most)
{
	const double height = CHART_HALF * (double)bytes / (double)most;

	return bytes && height < 1 ? 1 : height;
}

static void put_bucket(const struct chart *chart, size_t index, const uint64_t most[2], FILE *out)
{
	const struct bucket *b = &chart->buckets[index];
	const double step = CHART_WIDTH / (double)(chart->used < 40 ? 40 : chart->used);
	const double x = step * (double)index;
	const double up = height_of(b->bytes[SIDE_GUEST], most[SIDE_GUEST]);

	if (!b->bytes[SIDE_GUEST] && !b->bytes[SIDE_NETWORK])
		return;
	PUT("<g><title>%s: sent %s, received %s, %" PRIu64 " blocked</title>",
	    clock_format(chart->start + (int64_t)index * chart->width).text,
	    units_format_size(b->bytes[SIDE_GUEST]).text,
	    units_format_size(b->bytes[SIDE_NETWORK]).text, b->blocked);
	PUT("<rect class=\"sent\" x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\"/>", x,
	    CHART_AXIS - up, step - 1, up);
	PUT("<rect class=\"received\" x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\"/>", x,
	    CHART_AXIS, step - 1, height_of(b->bytes[SIDE_NETWORK], most[SIDE_NETWORK]));
	if (b->blocked)
		PUT("<path class=\"blocked\" d=\"M%.1f 16l-5 -10h10z\"/>", x + step / 2);
	PUT("</g>\n");
}

static void put_chart(const struct chart *chart, FILE *out)
{
	const size_t slots = chart->used < 40 ? 40 : chart->used;
	uint64_t most[2] = { 1, 1 };

	if (!chart->used)
		return;
	for (size_t i = 0; i < 2 * chart->used; i++)
		most[i % 2] = chart->buckets[i / 2].bytes[i % 2] > most[i % 2]
				      ? chart->buckets[i / 2].bytes[i % 2]
				      : most[i % 2];
	PUT("<h2>Traffic over time</h2><p class=\"legend\"><span class=\"sent\">sent, up to %s a "
	    "bar</span> <span class=\"received\">received, up to %s</span> "
	    "<span class=\"blocked\">blocked attempts</span> A bar is %.3g s. Times are UTC.</p>\n",
	    units_format_size(most[SIDE_GUEST]).text, units_format_size(most[SIDE_NETWORK]).text,
	    (double)chart->width / (double)SECOND);
	PUT("<svg viewBox=\"-6 0 972 182\" role=\"img\" aria-label=\"Traffic over time\"><path "
	    "class=\"axis\" d=\"M0 %.0fh%.0f\"/>\n",
	    CHART_AXIS, CHART_WIDTH);
	for (size_t i = 0; i < chart->used; i++)
		put_bucket(chart, i, most, out);
	PUT("<text y=\"178\">%s</text><text x=\"%.0f\" y=\"178\" "
	    "text-anchor=\"end\">%s</text></svg>\n",
	    clock_format_brief(chart->start).text, CHART_WIDTH,
	    clock_format_brief(clock_after(chart->start, (int64_t)slots * chart->width)).text);
}

static const char *class_of(const json_t *row)
{
	if (*json_get_text(row, "excuse"))
		return " class=\"excused\"";
	if (text_equal(json_get_text(row, "action"), "blocked") ||
	    text_equal(json_get_text(row, "decision"), "refused") || json_get_flag(row, "forged") ||
	    json_get_flag(row, "blocked"))
		return " class=\"blocked\"";
	return "";
}

static void put_row(const json_t *row, const struct column *columns, FILE *out)
{
	PUT("<tr%s>", class_of(row));
	for (const struct column *c = columns; c->key; c++) {
		scoped_free char *cell = report_cell(row, c);

		if (c->cell == CELL_TEXT)
			PUT("<td%s>", strlen(cell) > 40 ? " class=\"long\"" : "");
		else
			PUT("<td data-n=\"%" PRIu64 "\">",
			    c->cell == CELL_TIME ? (uint64_t)json_get_time(row, c->key, 0) / 1000
						 : json_get_count(row, c->key));
		put_text(cell, out);
		PUT("</td>");
	}
	PUT("</tr>\n");
}

static void put_section(const struct report *r, const struct section *s, FILE *out)
{
	if (!s->count)
		return;
	PUT("<details id=\"%s\"%s><summary>%s <small>", s->key,
	    s - r->sections < SECTION_ROUTINE ? " open" : "", s->title);
	if (report_shown(r, s) < s->count)
		PUT("the first %zu of ", report_shown(r, s));
	PUT("%zu</small></summary><div><table><thead><tr>", s->count);
	for (const struct column *c = s->columns; c->key; c++)
		PUT("<th%s><button>%s</button></th>", c->cell == CELL_TEXT ? "" : " class=\"n\"",
		    c->title);
	PUT("</tr></thead><tbody>\n");
	for (size_t i = 0; i < report_shown(r, s); i++) {
		scoped_json json_t *row = s->describe(r->input, s->rows[i]);

		put_row(row, s->columns, out);
	}
	PUT("</tbody></table></div></details>\n");
}

static void put_hypervisor_log(const json_t *lines, FILE *out)
{
	if (!json_array_size(lines))
		return;
	PUT("<details open><summary>The end of the hypervisor's log</summary><pre>\n");
	json_each_item(lines, i, line) {
		put_text(json_as_text(line), out);
		PUT("\n");
	}
	PUT("</pre></details>\n");
}

void render_page(const struct report *r, FILE *out)
{
	scoped_free char *title = render_title(r);
	const json_t *consoles = r->class ? NULL : r->tables->consoles;

	PUT("<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n<meta "
	    "http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; base-uri 'none'; "
	    "form-action 'none'");
	put_hash("style-src", page_style, out);
	put_hash("script-src", page_script, out);
	PUT("\">\n<meta name=\"viewport\" content=\"width=device-width\"><meta "
	    "name=\"format-detection\" content=\"telephone=no\">");
	put_element("title", title, out);
	PUT("<style>%s</style></head><body>\n", page_style);
	put_element("h1", title, out);
	put_verdict(r, out);
	put_findings(r, out);
	put_section(r, &r->sections[SECTION_HOSTS], out);
	put_facts(r, out);
	if (!r->class)
		put_chart(&r->tables->chart, out);
	PUT("<input type=\"search\" placeholder=\"Filter all tables\" aria-label=\"Filter all "
	    "tables\">\n");
	for (size_t i = SECTION_HOSTS + 1; i < SECTIONS; i++)
		put_section(r, &r->sections[i], out);
	json_each_item(consoles, i, console) {
		PUT("<details open><summary>Console %" PRIu64
		    ", as the guest wrote it <small>the last %s of %s</small></summary><pre>\n",
		    json_get_count(console, "console"),
		    units_format_size(json_get_count(console, "tail_bytes")).text,
		    units_format_size(json_get_count(console, "bytes")).text);
		put_text(json_get_text(console, "tail"), out);
		PUT("</pre></details>\n");
	}
	put_hypervisor_log(json_object_get(json_object_get(r->head, "job"), "log_end"), out);
	PUT("<script>%s</script></body></html>\n", page_script);
}
