#include "report/summary/summary.h"

#include <inttypes.h>

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/capture_facts.h"
#include "evidence/gaps.h"
#include "report/collect/flow.h"
#include "report/findings/findings.h"
#include "report/summary/job_summary.h"

static const char *kind_of(const struct input_reader *input)
{
	if (!input->manifest)
		return "capture";
	return input->live ? "unsealed bundle" : "bundle";
}

static const char *completeness_text(const struct input_reader *input)
{
	if (!input->manifest)
		return "unknown";
	return input->live ? "unsealed" : completeness_name(completeness_of(input->manifest));
}

static json_t *describe_source(const struct input_reader *d, const char *seal)
{
	static const char *const copied[] = { "name",   "run",        "host",        "started",
					      "ended",  "end_reason", "containment", "labels",
					      "filter", "snaplen" };
	json_t *source =
		json_build("{ss so ss?}", "kind", kind_of(d), "file",
			   json_text(d->manifest ? NULL : d->files.items[0]), "sha256", seal);

	json_copy_members(source, d->manifest, copied, ARRAY_LEN(copied));
	return source;
}

/* Nothing says how a capture file was made. */
static json_t *describe_capture(const json_t *manifest)
{
	scoped_free char *reason = text_escape(json_get_text(manifest, "capture_reason"));

	return json_build("{ss? ss? so}", "capture", manifest ? capture_mode(manifest) : NULL,
			  "capture_reason", *reason ? reason : NULL, "frames_held",
			  frames_held_json(frames_held_in(manifest)));
}

static json_t *describe_totals(const struct totals *t)
{
	const struct {
		const char *key;
		uint64_t value;
	} figures[] = {
		{ "frames", t->frames[SIDE_GUEST] + t->frames[SIDE_NETWORK] },
		{ "bytes", t->bytes[SIDE_GUEST] + t->bytes[SIDE_NETWORK] },
		{ "frames_from_guest", t->frames[SIDE_GUEST] },
		{ "frames_to_guest", t->frames[SIDE_NETWORK] },
		{ "bytes_from_guest", t->bytes[SIDE_GUEST] },
		{ "bytes_to_guest", t->bytes[SIDE_NETWORK] },
		{ "tcp_flows", t->tcp_flows },
		{ "udp_flows", t->udp_flows },
		{ "other_flows", t->other_flows },
		{ "frames_blocked", t->blocked },
		{ "frames_forged", t->forged },
		{ "frames_routine", t->routine },
		{ "frames_excused", t->excused },
		{ "frames_undecoded", t->undecoded },
		{ "frames_malformed", t->malformed },
		{ "frames_clipped", t->clipped },
		{ "messages_undecoded", t->decode_errors[DECODE_ERROR_UNDECODED] },
		{ "stream_holes", t->decode_errors[DECODE_ERROR_HOLE] },
		{ "dns_answers_from_guest", t->decode_errors[DECODE_ERROR_GUEST_ANSWER] },
		{ "gateway_refused", t->gateway_refused },
		{ "gateway_audited", t->gateway_audited },
		{ "gateway_answers_trimmed", t->gateway_trimmed },
		{ "gateway_lines_unfinished", t->gateway_torn },
		{ "console_bytes", t->console_bytes },
	};
	json_t *totals = json_build("{}");

	for (size_t i = 0; i < ARRAY_LEN(figures); i++)
		json_put(totals, figures[i].key, json_count(figures[i].value));
	return totals;
}

static void add_cut(json_t *cuts, const char *what, uint64_t count, char *text)
{
	if (count)
		json_push(cuts, json_build("{ss so so}", "what", what, "count", json_count(count),
					   "text", json_text(text)));
	free(text);
}

static json_t *describe_cuts(const struct report *r)
{
	static const struct {
		const char *what;
		const char *one;
		const char *many;
		int limit;
	} limits[CUTS] = {
		[CUT_FLOWS] = { "flows", "idle flow was let go, and counts again if it went on",
				"idle flows were let go, and count again if they went on",
				FLOWS_MAX },
		[CUT_DESTINATIONS] = { "destinations", "flow or frame has no row",
				       "flows or frames have no row", DESTINATIONS_MAX },
		[CUT_OBSERVATIONS] = { "sightings", "DNS, TLS, HTTP or console event has no row",
				       "DNS, TLS, HTTP or console events have no row",
				       OBSERVATIONS_MAX },
		[CUT_NAMES] = { "names", "use of a further name is not listed",
				"uses of further names are not listed", NAMES_MAX },
		[CUT_REASSEMBLY] = { "reassembly",
				     "unfinished message or datagram was given up, as too long or "
				     "one too many",
				     "unfinished messages or datagrams were given up, as too long "
				     "or too many" },
		[CUT_TIMELINE] = { "timeline", "event is not on the timeline",
				   "events are not on the timeline", EVENTS_MAX },
		[CUT_GATEWAY_ROWS] = { "gateway", "use of the gateway has no row, or no rule in it",
				       "uses of the gateway have no row, or no rule in it",
				       GATEWAY_ROWS_MAX },
		[CUT_OPEN_GATEWAY_ROWS] = { "gateway",
					    "request was listed as unclosed, and may be listed "
					    "again, as too many were open",
					    "requests were listed as unclosed, and may be listed "
					    "again, as too many were open" },
		[CUT_GATEWAY_LINES] = { "gateway_log",
					"of the lines in gateway.jsonl could not be read",
					"of the lines in gateway.jsonl could not be read" },
		[CUT_DECRYPTION] = { "decryption",
				     "inspected TLS session could not be decrypted to its end; "
				     "gateway.jsonl has its requests",
				     "inspected TLS sessions could not be decrypted to their end; "
				     "gateway.jsonl has their requests" },
	};
	const struct tables *tables = r->tables;
	json_t *cuts = json_build("[]");

	for (size_t i = 0; i < CUTS; i++) {
		const uint64_t count = tables->totals.cuts[i];
		scoped_free char *limit =
			limits[i].limit ? text_format(" (the limit is %d)", limits[i].limit)
					: text_copy("");

		add_cut(cuts, limits[i].what, count,
			text_format("%" PRIu64 " %s%s", count,
				    text_agreeing(count, limits[i].one, limits[i].many), limit));
	}
	for (size_t i = 0; i < tables->damage.count; i++)
		add_cut(cuts, "file", 1, text_copy(tables->damage.items[i]));
	add_cut(cuts, "segments", r->input->absent,
		text_format("%" PRIu64 " %s only in the store; 'tapwitness fetch' gets %s",
			    r->input->absent,
			    text_agreeing(r->input->absent, "segment is", "segments are"),
			    text_agreeing(r->input->absent, "it", "them")));
	return cuts;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* The two lists share their strings, which can be many. Returns how many are set aside. */
static size_t list_names(const struct report *r, json_t *all, json_t *new, json_t *omitted)
{
	const struct map *map = &r->tables->names;
	scoped_free const char **sorted = mem_zeroed(map->count, sizeof(*sorted));
	size_t count = 0;
	size_t listed = 0;
	size_t ignored = 0;

	map_each(map, const struct naming, naming)
		sorted[count++] = map_key(map, naming);
	qsort(sorted, count, sizeof(*sorted), compare_names);
	for (size_t i = 0; i < count; i++) {
		const struct naming *naming = map_find_text(map, sorted[i]);
		scoped_json json_t *name = json_text(sorted[i]);

		if (naming->listed && listed++ < r->row_limit)
			json_push(all, json_incref(name));
		if (naming->sought && !naming->ignored && json_array_size(new) < r->row_limit)
			json_push(new, json_incref(name));
		ignored += naming->ignored;
	}
	if (listed > r->row_limit)
		json_put(omitted, "names", json_count(listed - r->row_limit));
	return ignored;
}

static void add_names(struct report *r)
{
	const size_t listed = json_array_size(json_object_get(r->head, "findings"));
	json_t *all = json_build("[]");
	json_t *new = json_build("[]");
	json_t *omitted = json_build("{}");
	json_t *ignored = json_build("{so so}", "frames", json_count(r->tables->totals.ignored),
				     "names", json_count(list_names(r, all, new, omitted)));

	for (enum section_id id = 0; id < SECTIONS; id++) {
		const struct section *s = &r->sections[id];

		if (id < SECTION_ROUTINE && id != SECTION_HOSTS && id != SECTION_SCANS)
			json_put(ignored, s->key, json_count(s->ignored));
		if (s->count > r->row_limit)
			json_put(omitted, s->key, json_count(s->count - r->row_limit));
	}
	json_put(ignored, "findings", json_count(r->findings->set_aside));
	if (r->findings->count > listed)
		json_put(omitted, "findings", json_count(r->findings->count - listed));
	json_merge(r->head, json_build("{so so so so}", "set_aside", ignored, "omitted", omitted,
				       "names", all, "new_names", new));
}

struct verdict summary_make(struct report *r, const char *seal, const struct counter_audit *audit)
{
	json_t *counters = json_build(
		"{sb so so so so so sb so}", "compared", !audit->why_not, "why_not",
		json_text(audit->why_not), "disagreements", audit->disagreements,
		"blocked_but_not_captured", json_count(audit->unseen),
		"perhaps_routine_but_not_captured", json_count(audit->unexplained), "over_limits",
		audit->over_limits, "policy_unreadable", audit->policy_unreadable, "dropped_by_tc",
		json_count(audit->dropped_by_tc));
	const json_t *manifest = r->input->manifest;
	json_t *gaps = json_object_get(manifest, "gaps");

	r->head =
		json_build("{si ss sn sn sn so so so}", "format", REPORT_FORMAT, "completeness",
			   completeness_text(r->input), "verdict", "reasons", "caution", "findings",
			   findings_list(r->findings), "source", describe_source(r->input, seal),
			   "gaps", json_is_array(gaps) ? json_incref(gaps) : json_build("[]"));
	json_merge(r->head, describe_capture(manifest));
	json_put(r->head, "addenda",
		 json_is_array(r->input->addenda) ? json_incref(r->input->addenda)
						  : json_build("[]"));
	json_put(r->head, "job", job_summary_make(r));
	json_put(r->head, "simulated", json_boolean(r->findings->policy->mode == MODE_SIMULATED));
	json_merge(r->head, json_build("{so so so}", "totals", describe_totals(&r->tables->totals),
				       "counters", counters, "cut", describe_cuts(r)));
	add_names(r);
	return verdict_decide(r, audit);
}
