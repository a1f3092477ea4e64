#include "report/analysis.h"

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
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

struct study {
	struct referee *referee;
	struct findings findings;
};

static void study_free(struct study *study)
{
	findings_free(&study->findings);
	referee_close(&study->referee);
}

#define scoped_study __attribute__((cleanup(study_free)))

static void on_host_event(void *context, json_t *event)
{
	findings_add_host_event(context, event);
}

static int study_dossier(struct study *s, const struct dossier *d, const json_t *job,
			 const struct aside *aside, struct err *e)
{
	const char *guest = json_get_text(job, "guest");
	struct guest_hint hint = { 0 };

	hint.has_ip = ip_try(guest, &hint.ip);
	hint.has_mac = !hint.has_ip && *guest && mac_parse(guest, &hint.mac, e) == 0;
	findings_init(&s->findings, aside);
	s->referee = referee_open(d, e);
	if (!s->referee || (d->manifest && dossier_each_line(d, BUNDLE_EVENTS, on_host_event,
							     &s->findings, e) < 0))
		return -1;
	if (gateway_log_read(d, &s->findings, e) < 0)
		return -1;

	const struct judge judge = referee_judge(s->referee);

	return traffic_read(d, &judge, &hint, &s->findings, e) < 0
		       ? -1
		       : console_read(d, &s->findings, e);
}

static int prepare_aside(const struct analysis *a, struct aside *aside, struct err *e)
{
	static const struct aside nothing = { 0 };
	scoped_study struct study baseline = { 0 };
	const json_t *entry;
	size_t i;

	json_array_foreach(json_object_get(a->job, "ignore"), i, entry) {
		if (aside_ignore(aside, json_string_value(entry), e) < 0)
			return -1;
	}
	if (a->has_baseline &&
	    study_dossier(&baseline, &a->dossiers[EXHIBIT_BASELINE], a->job, &nothing, e) < 0)
		return err_wrap(e, "the baseline");
	aside_learn(aside, &baseline.findings);
	return 0;
}

static json_t *list_left_out(const struct report *r)
{
	const uint64_t size = merge_size(&r->findings->totals);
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
	for (i = 0; i < r->dossier->files.count; i++) {
		if (text_starts(r->dossier->files.items[i], "attachments/"))
			json_push(lines, json_text(r->dossier->files.items[i]));
	}
	return lines;
}

static int write_export(const struct analysis *a, struct report *r, struct err *e)
{
	scoped_names struct names damage = { 0 };
	const json_t *console;
	size_t i;

	json_put(r->head, "left_out", list_left_out(r));
	render_json(r, a->outlets[OUTLET_TEXT]);
	render_page(r, a->outlets[OUTLET_PAGE]);
	json_array_foreach(r->findings->consoles, i, console) {
		if (json_array_size(r->findings->consoles) > 1)
			(void)fprintf(a->outlets[OUTLET_CONSOLE], "%s==> console %u <==\n",
				      i ? "\n" : "",
				      (unsigned int)json_get_count(console, "console"));
		(void)fputs(json_get_text(console, "tail"), a->outlets[OUTLET_CONSOLE]);
	}
	return merge_size(&r->findings->totals) > EXPORT_PCAP_MAX
		       ? 0
		       : merge_write(r->dossier, a->outlets[OUTLET_PCAP], &damage, e);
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

static json_t *render(const struct analysis *a, struct study *s, struct err *e)
{
	const char *task = json_get_text(a->job, "task");
	const bool all = json_is_true(json_object_get(a->job, "all"));
	const char *class = json_get_text(a->job, "class");
	const bool exports = text_equal(task, "export");
	scoped_json json_t *settings = referee_settings(s->referee);
	FILE *out = a->outlets[OUTLET_TEXT];
	struct report r;

	report_init(&r, &a->dossiers[EXHIBIT_RUN], &s->findings,
		    exports || (text_equal(task, "html") && !all) ? PAGE_ROWS_MAX : SIZE_MAX);
	summary_make(&r, *a->seal ? a->seal : NULL, referee_audit(s->referee));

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

	return merge_write(&a->dossiers[EXHIBIT_RUN], a->outlets[OUTLET_PCAP], &damage, e) < 0
		       ? NULL
		       : json_build("{so}", "left_out", json_names(&damage));
}

static json_t *confirm(const struct analysis *a, struct err *e)
{
	scoped_plan struct plan plan = { 0 };
	scoped_json json_t *results = plan_read_token(&plan, json_get_text(a->job, "plan"), e) < 0
					      ? NULL
					      : confirm_plan(&a->dossiers[EXHIBIT_RUN], &plan, e);
	scoped_free char *text = results ? json_pretty(results) : NULL;
	FILE *out = a->outlets[OUTLET_TEXT];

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
	scoped_study struct study study = { 0 };
	struct aside aside = { 0 };

	if (text_equal(json_get_text(a->job, "task"), "pcap"))
		return write_pcap(a, e);
	if (text_equal(json_get_text(a->job, "task"), "confirm"))
		return confirm(a, e);

	json_t *result =
		prepare_aside(a, &aside, e) < 0 || study_dossier(&study, &a->dossiers[EXHIBIT_RUN],
								 a->job, &aside, e) < 0
			? NULL
			: render(a, &study, e);

	aside_free(&aside);
	return result;
}
