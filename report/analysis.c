#include "report/analysis.h"

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/input_lines.h"
#include "evidence/layout.h"
#include "firewall/replay/replay.h"
#include "report/findings/console.h"
#include "report/findings/gateway_log.h"
#include "report/findings/ignore_list.h"
#include "report/findings/narrow.h"
#include "report/findings/summary.h"
#include "report/findings/traffic.h"
#include "report/read/merge.h"
#include "report/render/render.h"
#include "selfcheck/confirm.h"
#include "selfcheck/results.h"

struct analysis_state {
	struct policy_replay *replay;
	struct findings findings;
};

static void state_free(struct analysis_state *state)
{
	findings_free(&state->findings);
	replay_close(&state->replay);
}

#define scoped_state __attribute__((cleanup(state_free)))

static void on_host_event(void *context, json_t *event)
{
	findings_add_host_event(context, event);
}

static int read_input(struct analysis_state *s, const struct input_reader *d, const json_t *job,
		      const struct ignore_list *ignored, struct err *e)
{
	const char *guest = json_get_text(job, "guest");
	struct guest_hint hint = { 0 };

	hint.has_ip = ip_try(guest, &hint.ip);
	hint.has_mac = !hint.has_ip && *guest && mac_parse(guest, &hint.mac, e) == 0;
	findings_init(&s->findings, ignored);
	s->replay = replay_open(d, e);
	if (!s->replay ||
	    (d->manifest && input_each_line(d, BUNDLE_EVENTS, on_host_event, &s->findings, e) < 0))
		return -1;
	if (gateway_log_read(d, &s->findings, e) < 0)
		return -1;

	const struct judge judge = replay_flow(s->replay);

	return traffic_read(d, &judge, &hint, &s->findings, e) < 0
		       ? -1
		       : console_read(d, &s->findings, e);
}

static int prepare_ignore_list(const struct analysis *a, struct ignore_list *ignored, struct err *e)
{
	static const struct ignore_list nothing = { 0 };
	scoped_state struct analysis_state baseline = { 0 };
	const json_t *entry;
	size_t i;

	json_array_foreach(json_object_get(a->job, "ignore"), i, entry) {
		if (ignore_list_add(ignored, json_string_value(entry), e) < 0)
			return -1;
	}
	if (a->has_baseline &&
	    read_input(&baseline, &a->readers[INPUT_BASELINE], a->job, &nothing, e) < 0)
		return err_wrap(e, "the baseline");
	ignore_list_learn(ignored, &baseline.findings);
	return 0;
}

static uint64_t pcap_size(const struct totals *t)
{
	return merge_size(t->frames[SIDE_GUEST] + t->frames[SIDE_NETWORK], t->kept_bytes);
}

static json_t *list_left_out(const struct report *r)
{
	const uint64_t size = pcap_size(&r->findings->totals);
	json_t *lines = json_build("[]");
	const json_t *value;
	const char *key;
	size_t i;

	if (size > EXPORT_PCAP_MAX)
		json_push(lines, json_sprintf("the capture, which at %s is over the limit of %s",
					      units_format_size(size).text,
					      units_format_size(EXPORT_PCAP_MAX).text));
	json_object_foreach(json_object_get(r->head, "omitted"), key, value)
		json_push(lines, json_sprintf("%lld rows of %s", json_integer_value(value), key));
	json_object_foreach(json_object_get(r->head, "set_aside"), key, value) {
		if (json_integer_value(value))
			json_push(
				lines,
				json_sprintf("%lld %s that a baseline or an ignore list set aside",
					     json_integer_value(value), key));
	}
	json_array_foreach(json_object_get(r->head, "cut"), i, value)
		json_push(lines, json_incref(json_object_get(value, "text")));
	json_array_foreach(r->findings->consoles, i, value) {
		if (json_get_count(value, "bytes") > CONSOLE_TAIL)
			json_push(lines,
				  json_sprintf("the first %s of console %u",
					       units_format_size(json_get_count(value, "bytes") -
								 CONSOLE_TAIL)
						       .text,
					       (unsigned int)json_get_count(value, "console")));
	}
	for (i = 0; i < r->input->files.count; i++) {
		if (text_starts(r->input->files.items[i], "attachments/"))
			json_push(lines, json_text(r->input->files.items[i]));
	}
	return lines;
}

static int write_export(const struct analysis *a, struct report *r, struct err *e)
{
	scoped_names struct names damage = { 0 };
	const json_t *console;
	size_t i;

	json_put(r->head, "left_out", list_left_out(r));
	render_json(r, a->outputs[OUTPUT_TEXT]);
	render_page(r, a->outputs[OUTPUT_PAGE]);
	json_array_foreach(r->findings->consoles, i, console) {
		if (json_array_size(r->findings->consoles) > 1)
			(void)fprintf(a->outputs[OUTPUT_CONSOLE], "%s==> console %u <==\n",
				      i ? "\n" : "",
				      (unsigned int)json_get_count(console, "console"));
		(void)fputs(json_get_text(console, "tail"), a->outputs[OUTPUT_CONSOLE]);
	}
	return pcap_size(&r->findings->totals) > EXPORT_PCAP_MAX
		       ? 0
		       : merge_write(r->input, a->outputs[OUTPUT_PCAP], &damage, e);
}

static json_t *result_of(const struct report *r)
{
	const struct section *destinations = &r->sections[SECTION_DESTINATIONS];
	size_t new_hosts = json_array_size(json_object_get(r->head, "new_names"));
	const uint64_t *cuts = r->findings->totals.cuts;
	json_t *codes = json_build("{}");
	const json_t *reason;
	size_t i;

	for (i = 0; i < destinations->count; i++) {
		const struct destination *d = destinations->rows[i];

		new_hosts += !d->place->inbound &&
			     (d->place->protocol != PROTOCOL_NUMBER_LINK || d->place->port);
	}
	json_array_foreach(json_object_get(r->head, "reasons"), i, reason)
		json_put(codes, json_get_text(reason, "code"), json_true());
	return json_build("{sO sO ss so so so so}", "totals", json_object_get(r->head, "totals"),
			  "counters", json_object_get(r->head, "counters"), "verdict",
			  json_get_text(r->head, "verdict"), "codes", codes, "new_hosts",
			  json_count(new_hosts), "timeline_cut", json_count(cuts[CUT_TIMELINE]),
			  "gateway_damage", json_count(cuts[CUT_GATEWAY_LINES]));
}

static json_t *render(const struct analysis *a, struct analysis_state *s, struct err *e)
{
	const char *task = json_get_text(a->job, "task");
	const bool all = json_is_true(json_object_get(a->job, "all"));
	const char *class = json_get_text(a->job, "class");
	const bool exports = text_equal(task, "export");
	scoped_json json_t *settings = replay_settings(s->replay);
	FILE *out = a->outputs[OUTPUT_TEXT];
	struct report r;

	report_init(&r, &a->readers[INPUT_RUN], &s->findings,
		    exports || (text_equal(task, "html") && !all) ? PAGE_ROWS_MAX : SIZE_MAX);
	summary_make(&r, *a->seal ? a->seal : NULL, replay_audit(s->replay));

	/* Before the report is narrowed, since --fail-on is about the whole run. */
	scoped_json json_t *result = result_of(&r);

	if (*class)
		narrow_to_class(&r, class);
	if (text_equal(task, "text"))
		render_text(&r, all, out);
	else if (text_equal(task, "json"))
		render_json(&r, out);
	else if (text_equal(task, "html"))
		render_page(&r, out);
	else if (text_equal(task, "jsonl"))
		render_timeline(&r, out);
	else if (text_equal(task, "policy"))
		render_policy(&r, settings, out);

	const bool failed = exports && write_export(a, &r, e) < 0;

	json_merge(result, json_build("{sO*}", "left_out", json_object_get(r.head, "left_out")));
	report_free(&r);
	return failed ? NULL : json_incref(result);
}

static json_t *write_pcap(const struct analysis *a, struct err *e)
{
	scoped_names struct names damage = { 0 };

	return merge_write(&a->readers[INPUT_RUN], a->outputs[OUTPUT_PCAP], &damage, e) < 0
		       ? NULL
		       : json_build("{so}", "left_out", json_names(&damage));
}

static json_t *confirm(const struct analysis *a, struct err *e)
{
	scoped_plan struct plan plan = { 0 };
	scoped_json json_t *results = plan_read_token(&plan, json_get_text(a->job, "plan"), e) < 0
					      ? NULL
					      : confirm_plan(&a->readers[INPUT_RUN], &plan, e);
	scoped_free char *text = results ? json_pretty(results) : NULL;
	FILE *out = a->outputs[OUTPUT_TEXT];

	if (!results)
		return NULL;
	if (json_is_true(json_object_get(a->job, "json"))) {
		(void)fputs(text, out);
	} else {
		results_print(results, out);
		(void)fprintf(out, "%s, for the plan %s; the guest's own word: %s\n",
			      json_get_text(results, "result"), plan.nonce,
			      *json_get_text(results, "claim") ? json_get_text(results, "claim")
							       : "none on its console");
	}
	return json_build("{ss}", "result", json_get_text(results, "result"));
}

json_t *analysis_run(const struct analysis *a, struct err *e)
{
	scoped_state struct analysis_state state = { 0 };
	struct ignore_list ignored = { 0 };

	if (text_equal(json_get_text(a->job, "task"), "pcap"))
		return write_pcap(a, e);
	if (text_equal(json_get_text(a->job, "task"), "confirm"))
		return confirm(a, e);

	json_t *result =
		prepare_ignore_list(a, &ignored, e) < 0 ||
				read_input(&state, &a->readers[INPUT_RUN], a->job, &ignored, e) < 0
			? NULL
			: render(a, &state, e);

	ignore_list_free(&ignored);
	return result;
}
