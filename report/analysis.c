#include "report/analysis.h"

#include "core/json.h"
#include "core/text.h"
#include "evidence/input_lines.h"
#include "evidence/job_facts.h"
#include "evidence/layout.h"
#include "report/collect/console.h"
#include "report/collect/earlier.h"
#include "report/collect/gateway_log.h"
#include "report/collect/own_probes.h"
#include "report/explain/explain.h"
#include "report/findings/detect.h"
#include "report/read/key_log.h"
#include "report/read/merge.h"
#include "report/render/render.h"
#include "report/summary/class_filter.h"
#include "report/summary/summary.h"
#include "report/tables/expectations.h"

struct analysis_state {
	struct policy_replay *replay;
	struct expectations expected;
	struct tables tables;
	struct findings findings;
};

static void state_free(struct analysis_state *state)
{
	findings_free(&state->findings);
	tables_free(&state->tables);
	expectations_free(&state->expected);
	replay_close(&state->replay);
}

#define scoped_state __attribute__((cleanup(state_free)))

/* What a baseline and the ignore lists explain. */
struct known {
	struct ignore_list ignored;
	struct map subjects; /* of the baseline's findings */
};

static void known_free(struct known *known)
{
	ignore_list_free(&known->ignored);
	map_free(&known->subjects);
}

static void on_host_event(void *context, json_t *event)
{
	tables_add_host_event(context, event);
}

static int collect(struct analysis_state *s, const struct analysis *a, enum input_role role,
		   struct err *e)
{
	const struct input_reader *input = &a->readers[role];
	struct http_bodies bodies = role == INPUT_RUN ? a->bodies : (struct http_bodies){ 0 };
	const struct traffic_source source = { input, s->replay, &a->options.guest, &bodies };
	const int keys_left_out = key_log_read(input, &s->tables.keys, e);

	if (keys_left_out < 0)
		return -1;
	s->tables.totals.cuts[CUT_DECRYPTION] += (uint64_t)keys_left_out;
	s->tables.hides_secrets = a->options.task == TASK_EXPORT || a->options.task == TASK_INDEX;
	s->tables.lists_flows = a->options.task == TASK_INDEX;
	own_probes_load(&s->tables.probes, a->probes[role]);
	if (input->manifest &&
	    input_each_line(input, BUNDLE_EVENTS, on_host_event, &s->tables, NULL, e) < 0)
		return -1;
	if (earlier_read(input, &s->tables, e) < 0 || gateway_log_read(input, &s->tables, e) < 0 ||
	    traffic_read(&source, &s->tables, e) < 0)
		return -1;
	return console_read(input, &s->tables, e);
}

static int analyse(struct analysis_state *s, const struct analysis *a, enum input_role role,
		   const struct known *known, struct err *e)
{
	const struct input_reader *input = &a->readers[role];

	s->expected.input = input;
	tables_init(&s->tables, &known->ignored, &s->expected);
	s->replay = replay_open(input, e);
	if (!s->replay || collect(s, a, role, e) < 0)
		return -1;
	explain_all(&s->tables, replay_policy(s->replay), input->manifest);
	s->findings = (struct findings){ &s->tables, replay_policy(s->replay), input->manifest,
					 &known->subjects };
	detect_all(&s->findings);
	explain_hosts(&s->tables);
	return 0;
}

static int learn(const struct analysis *a, struct known *known, struct err *e)
{
	static const struct known nothing = { 0 };
	scoped_state struct analysis_state baseline = { 0 };

	for (size_t i = 0; i < a->ignore.count; i++) {
		if (ignore_list_add(&known->ignored, a->ignore.items[i], e) < 0)
			return -1;
	}
	if (a->has_baseline && analyse(&baseline, a, INPUT_BASELINE, &nothing, e) < 0)
		return err_wrap(e, "the baseline");
	ignore_list_learn(&known->ignored, &baseline.tables);
	known->subjects = baseline.findings.subjects;
	baseline.findings.subjects = (struct map){ 0 };
	return 0;
}

static uint64_t pcap_size(const struct totals *t)
{
	return merge_size(t->frames[SIDE_GUEST] + t->frames[SIDE_NETWORK], t->kept_bytes);
}

static void add_counted(struct names *lines, const json_t *number, const char *key,
			const char *rest)
{
	const json_int_t count = json_integer_value(number);

	if (count)
		names_format(lines, "%lld %s%s%s", count, report_noun(key),
			     text_plural((uint64_t)count), rest);
}

static void list_left_out(const struct report *r, struct names *lines)
{
	const uint64_t size = pcap_size(&r->tables->totals);

	if (size > EXPORT_PCAP_MAX)
		names_format(lines, "the capture, which at %s is over the limit of %s",
			     units_format_size(size).text, units_format_size(EXPORT_PCAP_MAX).text);
	json_each_member(json_object_get(r->head, "omitted"), key, value)
		add_counted(lines, value, key, "");
	json_each_member(json_object_get(r->head, "set_aside"), key, value)
		add_counted(lines, value, key, " that a baseline or an ignore list set aside");
	json_each_item(json_object_get(r->head, "cut"), i, value)
		names_add(lines, json_get_text(value, "text"));
	json_each_item(r->tables->consoles, i, value) {
		const uint64_t bytes = json_get_count(value, "bytes");

		if (bytes > CONSOLE_TAIL)
			names_format(lines, "the first %s of console %u",
				     units_format_size(bytes - CONSOLE_TAIL).text,
				     (unsigned int)json_get_count(value, "console"));
	}
	for (size_t i = 0; i < r->input->files.count; i++) {
		if (text_starts(r->input->files.items[i], "attachments/"))
			names_add(lines, r->input->files.items[i]);
	}
	if (json_array_size(json_object_get(json_object_get(r->head, "job"), "results")))
		names_add(lines, "the files that the job's guest wrote, in " BUNDLE_RESULTS "/");
	if (r->tables->keys.by_random.count)
		names_add(lines, "the TLS keys, and the queries of the URLs inside TLS");
}

static int write_export(const struct analysis *a, struct report *r, struct names *left_out,
			struct err *e)
{
	scoped_names struct names damage = { 0 };

	list_left_out(r, left_out);
	json_put(r->head, "left_out", json_names(left_out));
	render_json(r, a->outputs[OUTPUT_TEXT]);
	report_fold(r, false);
	render_page(r, a->outputs[OUTPUT_PAGE]);
	json_each_item(r->tables->consoles, i, console) {
		if (json_array_size(r->tables->consoles) > 1)
			(void)fprintf(a->outputs[OUTPUT_CONSOLE], "%s==> console %u <==\n",
				      i ? "\n" : "",
				      (unsigned int)json_get_count(console, "console"));
		(void)fputs(json_get_text(console, "tail"), a->outputs[OUTPUT_CONSOLE]);
	}
	return pcap_size(&r->tables->totals) > EXPORT_PCAP_MAX
		       ? 0
		       : merge_write(r->input, a->outputs[OUTPUT_PCAP], &damage, e);
}

/* Whatever keeps frames from the decoder may keep bodies from it. */
static void list_unread(const struct report *r, struct names *phrases)
{
	json_each_item(json_object_get(r->head, "cut"), i, cut) {
		const char *what = json_get_text(cut, "what");

		if (text_equal(what, "flows") || text_equal(what, "reassembly") ||
		    text_equal(what, "decryption") || text_equal(what, "file") ||
		    text_equal(what, "segments"))
			names_add(phrases, json_get_text(cut, "text"));
	}
}

static int render(const struct analysis *a, struct analysis_state *s, struct report_result *result,
		  struct err *e)
{
	const enum report_task task = a->options.task;
	const bool bounded = task == TASK_EXPORT || (task == TASK_HTML && !a->options.all);
	const struct counter_audit audit = replay_audit(s->replay);
	const char *seal = a->seals[INPUT_RUN];
	FILE *out = a->outputs[OUTPUT_TEXT];
	__attribute__((cleanup(report_free))) struct report r;

	report_init(&r, &a->readers[INPUT_RUN], &s->findings, bounded ? PAGE_ROWS_MAX : SIZE_MAX);
	/* Before the report is narrowed, since --fail-on is about the whole run. */
	result->outcome = outcome_make(&r, summary_make(&r, *seal ? seal : NULL, &audit), &audit);
	if (a->options.class)
		class_filter_apply(&r, class_name(a->options.class));
	if ((task == TASK_TEXT || task == TASK_HTML) && !a->options.all)
		report_fold(&r, task == TASK_TEXT);
	if (task == TASK_TEXT)
		render_text(&r, a->options.all, out);
	else if (task == TASK_JSON)
		render_json(&r, out);
	else if (task == TASK_SUMMARY)
		render_summary(&r, out);
	else if (task == TASK_FILES)
		list_unread(&r, &result->left_out);
	else if (task == TASK_INDEX)
		render_index(&r, out);
	else if (task == TASK_HTML)
		render_page(&r, out);
	else if (task == TASK_JSONL)
		render_timeline(&r, out);
	else if (task == TASK_POLICY)
		render_policy(&r, replay_policy(s->replay), out);
	return task == TASK_EXPORT ? write_export(a, &r, &result->left_out, e) : 0;
}

int analysis_run(const struct analysis *a, struct report_result *result, struct err *e)
{
	const struct input_reader *run = &a->readers[INPUT_RUN];
	__attribute__((cleanup(known_free))) struct known known = { 0 };
	scoped_state struct analysis_state state = { 0 };

	if (a->options.task == TASK_PCAP)
		return merge_write(run, a->outputs[OUTPUT_PCAP], &result->left_out, e);
	if (a->options.task == TASK_PCAPNG)
		return merge_write_with_keys(run, a->outputs[OUTPUT_PCAP], &result->left_out, e);
	if (learn(a, &known, e) < 0 || analyse(&state, a, INPUT_RUN, &known, e) < 0)
		return -1;
	return render(a, &state, result, e);
}
