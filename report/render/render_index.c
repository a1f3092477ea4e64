/* The rows of an index, from those of the report. docs/search.md describes them. */
#include "core/clock.h"
#include "core/domains.h"
#include "core/json.h"
#include "core/map.h"
#include "core/mem.h"
#include "core/ports.h"
#include "core/text.h"
#include "decode/community_id.h"
#include "evidence/index_file.h"
#include "report/render/render.h"
#include "report/summary/rows.h"

/* For the rows that say what was left out. */
#define RESERVE MIB

struct index_writer {
	const struct report *report;
	FILE *out;
	size_t bytes;
	bool is_full;
};

static json_t *begin_row(const struct index_writer *w, int64_t time, const char *kind,
			 const char *value)
{
	return index_row(w->report->input->manifest, json_get_text(w->report->head, "verdict"),
			 time, kind, value);
}

/* from is a row of the report, which says when and where. */
static void put(struct index_writer *w, const json_t *from, const char *source, const char *kind,
		const char *value)
{
	static const char *const copied[] = { "name",   "address", "port",  "protocol",
					      "action", "excuse",  "detail" };

	if (!*value || w->is_full)
		return;
	scoped_json json_t *row =
		begin_row(w, json_get_time(from, "first_seen", NEVER), kind, value);

	json_put(row, "source", json_text(source));
	for (size_t i = 0; i < ARRAY_LEN(copied); i++) {
		json_t *cell = json_object_get(from, copied[i]);

		if (cell && !json_is_null(cell))
			json_put(row, copied[i], json_incref(cell));
	}
	/* So that "allowed" is never said of a host that only a simulation stood for. */
	if (json_get_flag(from, "simulated") &&
	    !text_equal(json_get_text(row, "action"), "blocked"))
		json_put(row, "action", json_text("simulated"));
	scoped_free char *line = json_line(row);
	/* The relay takes no DEL, which Jansson leaves as it is. */
	scoped_free char *plain = text_replace(line, "\x7f", "\\u007f");

	w->bytes += strlen(plain);
	w->is_full = w->bytes > INDEX_DECODED_MAX - RESERVE;
	if (!w->is_full)
		(void)fputs(plain, w->out);
}

/* An address can stand wherever a name does. */
static void put_host(struct index_writer *w, const json_t *from, const char *source,
		     const char *host)
{
	struct ip ip;

	if (ip_try(host, &ip))
		put(w, from, source, "address", ip_format(&ip).text);
	else
		put(w, from, source, "name", host);
}

/* A bridge shows the guest its neighbours' chatter, which is no contact of its own. */
static bool is_overheard(const struct destination *d)
{
	return d && d->place->noise && !d->amounts.frames[SIDE_GUEST];
}

static void put_destination(struct index_writer *w, json_t *row, const void *destination)
{
	const struct destination *d = destination;
	const char *source = d->place->protocol == PROTOCOL_NUMBER_ARP ? "arp" : "flow";

	if (is_overheard(d))
		return;
	if (d->place->noise)
		json_put(row, "excuse", json_text("routine"));
	put(w, row, d->place->inbound ? "inbound_flow" : source, "address",
	    json_get_text(row, "address"));
	put_host(w, row, source, json_get_text(row, "name"));
}

static void put_list(struct index_writer *w, const json_t *row, const char *source,
		     const char *addresses)
{
	scoped_free char *copy = text_copy(addresses);
	struct ip ip;

	for (char *rest = copy; rest;) {
		if (ip_try(strsep(&rest, ","), &ip))
			put(w, row, source, "address", ip_format(&ip).text);
	}
}

static void put_gateway(struct index_writer *w, json_t *row, const void *entry)
{
	const struct gateway_row *p = entry;
	const bool is_dns = gateway_row_is(p, GATEWAY_ROW_KIND, "dns");

	json_object_del(row, "address");
	json_put(row, "action", json_text(gateway_row_is_refused(p) ? "blocked" : "allowed"));
	if (!is_dns && p->port >= 0)
		json_put(row, "protocol", json_text("tcp"));
	put_host(w, row, is_dns ? "dns_question" : "gateway", p->texts[GATEWAY_ROW_NAME]);
	put_list(w, row, is_dns ? "dns_answer" : "gateway", p->texts[GATEWAY_ROW_ADDRESS]);
	put(w, row, "upload", "sha256", p->texts[GATEWAY_ROW_SENT]);
	json_put(row, "action", json_text("blocked"));
	put_list(w, row, "dns_answer", p->texts[GATEWAY_ROW_REMOVED]);
}

/* Where it came from is in the question's row, and here would pass for what was answered. */
static void put_answer(struct index_writer *w, const json_t *answer)
{
	static const char *const kept[] = { "first_seen", "name", "excuse", "simulated" };
	scoped_free char *value = text_lower(text_copy(json_get_text(answer, "value")));
	scoped_json json_t *row = json_build("{}");
	struct ip ip;

	json_copy_members(row, answer, kept, ARRAY_LEN(kept));
	put_host(w, row, "dns_answer", json_get_text(row, "name"));
	if (ip_try(value, &ip) || (domain_is_valid(value) && strchr(value, '.')))
		put_host(w, row, "dns_answer", value);
}

/* The port is the destination's, unless that is a proxy. */
static char *url_of(const json_t *row, const struct observation *o)
{
	const struct endpoint *place = o->destination ? o->destination->place : NULL;
	const char *name = *o->texts[0] ? o->texts[0] : json_get_text(row, "address");
	const bool has_port =
		place && !place->proxied && place->port != (o->decrypted ? PORT_HTTPS : PORT_HTTP);
	scoped_free char *port = has_port ? text_format(":%d", place->port) : text_copy("");
	const char *path = json_get_text(row, "path");

	return text_format(strchr(name, ':') ? "%s://[%s]%s%s" : "%s://%s%s%s",
			   json_get_text(row, "scheme"), name, port, *path ? path : "/");
}

static void put_http(struct index_writer *w, json_t *row, const struct observation *o)
{
	const char *location = json_get_text(row, "location");
	scoped_free char *url = url_of(row, o);

	put_host(w, row, "http", json_get_text(row, "name"));
	if (text_equal(json_get_text(row, "method"), "CONNECT"))
		return;
	put(w, row, "http", "url", url);
	json_put(row, "detail", json_text(url));
	if (text_starts(location, "http://") || text_starts(location, "https://"))
		put(w, row, "redirect", "url", location);
	if (json_get_count(row, "size"))
		put(w, row, "download", "sha256", json_get_text(row, "sha256"));
}

static void put_observation(struct index_writer *w, json_t *row, const void *observation)
{
	const struct observation *o = observation;

	if (is_overheard(o->destination))
		return;
	if (o->kind == OBSERVATION_ANSWER) {
		put_answer(w, row);
	} else if (o->kind == OBSERVATION_HTTP) {
		put_http(w, row, o);
	} else {
		put_host(w, row, o->kind == OBSERVATION_TLS ? "tls" : "dns_question",
			 json_get_text(row, "name"));
		put(w, row, "tls", "ja4", json_get_text(row, "ja4"));
	}
}

static void put_sections(struct index_writer *w)
{
	static const struct {
		enum section_id id;
		void (*put)(struct index_writer *w, json_t *row, const void *described);
	} sections[] = {
		{ SECTION_TLS, put_observation },    { SECTION_QUESTIONS, put_observation },
		{ SECTION_GATEWAY, put_gateway },    { SECTION_DESTINATIONS, put_destination },
		{ SECTION_HTTP, put_observation },   { SECTION_ANSWERS, put_observation },
		{ SECTION_ROUTINE, put_destination }
	};

	for (size_t i = 0; i < ARRAY_LEN(sections); i++) {
		const struct section *section = &w->report->sections[sections[i].id];

		for (size_t k = 0; k < section->count && !w->is_full; k++) {
			scoped_json json_t *row =
				section->describe(w->report->input, section->rows[k]);

			sections[i].put(w, row, section->rows[k]);
		}
	}
}

static void put_findings(struct index_writer *w)
{
	json_each_item(json_object_get(w->report->head, "findings"), i, finding) {
		scoped_json json_t *from = mem_must(json_copy(finding));

		json_put(from, "detail", json_text(json_get_text(finding, "text")));
		if (json_get_flag(finding, "blocked"))
			json_put(from, "action", json_text("blocked"));
		put(w, from, "report", "finding", json_get_text(finding, "kind"));
	}
}

static void put_flows(struct index_writer *w)
{
	const struct map *flows = &w->report->tables->listed_flows;

	map_each(flows, const struct listed_flow, flow) {
		const struct destination *d = flow->destination;

		if (is_overheard(d))
			continue;
		scoped_json json_t *from =
			d ? row_of_destination(w->report->input, d) : json_build("{}");

		json_put(from, "first_seen", json_time(flow->time));
		put(w, from, d && d->place->inbound ? "inbound_flow" : "flow", "community_id",
		    community_id_of(map_key(flows, flow)).text);
	}
}

static void put_left_out(const struct index_writer *w, const char *what, const char *why)
{
	scoped_json json_t *row = begin_row(
		w, json_get_time(w->report->input->manifest, "started", NEVER), "left_out", what);

	json_put(row, "detail", json_text(why));
	render_json_line(row, w->out);
}

/* The report's other limits cost no name, address or hash. */
static const char *first_loss(const struct report *r)
{
	json_each_item(json_object_get(r->head, "cut"), i, cut) {
		const char *what = json_get_text(cut, "what");

		if (!text_equal(what, "timeline") && !text_equal(what, "flows") &&
		    !text_equal(what, "names"))
			return json_get_text(cut, "text");
	}
	return NULL;
}

void render_index(const struct report *r, FILE *out)
{
	struct index_writer w = { r, out };

	put_findings(&w);
	put_sections(&w);
	if (first_loss(r) || w.is_full)
		put_left_out(&w, "rows", first_loss(r) ? first_loss(r) : "the index is full");
	put_flows(&w);
	if (r->tables->has_more_flows || w.is_full)
		put_left_out(&w, "flows", "it has more flows than an index takes");
}
