#include <inttypes.h>

#include "core/amount.h"
#include "core/buffer.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "evidence/addendum.h"
#include "evidence/capture_facts.h"
#include "evidence/end_reason.h"
#include "evidence/gaps.h"
#include "report/render/render.h"

#define GAPS_SHOWN 3
#define FRAMES_SHOWN 3
#define RESULTS_SHOWN 6

static void add(json_t *facts, const char *label, struct buffer *text)
{
	scoped_free char *plain = text->len ? report_plain(text->data) : NULL;

	if (plain)
		json_push(facts, json_build("[ss]", label, plain));
	buffer_clear(text);
}

static void add_count(struct buffer *text, uint64_t count, const char *noun, const char *rest)
{
	if (count)
		buffer_format(text, "%s%" PRIu64 " %s%s%s", text->len ? ", " : "", count, noun,
			      text_plural(count), rest);
}

char *render_title(const struct report *r)
{
	const json_t *manifest = r->input->manifest;
	scoped_free char *title = manifest ? text_format("%s/%s", json_get_text(manifest, "name"),
							 json_get_text(manifest, "run"))
					   : text_copy(r->input->files.items[0]);

	return report_plain(title);
}

char *render_frames(const json_t *finding)
{
	const json_t *frames = json_object_get(finding, "frames");
	const size_t count = json_array_size(frames);
	struct buffer text = { 0 };

	if (json_get_flag(finding, "blocked"))
		buffer_text(&text, "blocked; ");
	else if (json_get_flag(finding, "simulated"))
		buffer_text(&text, "simulated; ");
	if (!count)
		buffer_text(&text, "in the gateway's log");
	else
		buffer_text(&text, text_agreeing(count, "frame", "frames"));
	for (size_t i = 0; i < count && i < FRAMES_SHOWN; i++)
		buffer_format(&text, "%s %lld", i ? "," : "",
			      json_integer_value(json_array_get(frames, i)));
	if (count > FRAMES_SHOWN)
		buffer_text(&text, ", ...");
	return buffer_take(&text);
}

static void add_run(const struct report *r, json_t *facts, struct buffer *text)
{
	const json_t *manifest = r->input->manifest;
	const json_t *gaps = json_object_get(r->head, "gaps");

	for (size_t i = 0; i < json_array_size(gaps) && i < GAPS_SHOWN; i++) {
		scoped_free char *line = gaps_describe(json_array_get(gaps, i));

		buffer_text(text, line);
		add(facts, "gap", text);
	}
	buffer_format(text, "%.19sZ on %s", json_get_text(manifest, "started"),
		      json_get_text(manifest, "host"));
	if (!r->input->live)
		buffer_format(text, ", for %.1f s, until %s; seal verified",
			      (double)(json_get_time(manifest, "ended", 0) -
				       json_get_time(manifest, "started", 0)) /
				      1e9,
			      end_reason_words(manifest));
	add(facts, "run", text);
	json_each_member(json_object_get(manifest, "labels"), key, value)
		buffer_format(text, "%s%s=%s", text->len ? "  " : "", key, json_as_text(value));
	add(facts, "labels", text);
	json_each_item(json_object_get(r->head, "addenda"), i, addendum) {
		scoped_free char *line = addendum_format(addendum);

		buffer_text(text, line);
		add(facts, "addendum", text);
	}
	if (*json_get_text(manifest, "filter"))
		buffer_format(text, "frames that match %s", json_get_text(manifest, "filter"));
	add(facts, "only", text);
	json_each_item(json_object_get(json_object_get(manifest, "guest"), "channels"), i, value) {
		scoped_free char *kind = text_from_code(json_get_text(value, "kind"));

		buffer_format(text, "%s%s", i ? ", " : "", kind);
	}
	add(facts, "not seen", text);
}

static void add_job(const json_t *job, json_t *facts, struct buffer *text)
{
	const json_t *results = json_object_get(job, "results");

	buffer_format(text, "%s, under %s, on %s", json_get_text(job, "profile"),
		      json_get_text(job, "hypervisor"),
		      *json_get_text(job, "image_sha256") ? "the image " : "no checked image");
	buffer_format(text, "%.16s", json_get_text(job, "image_sha256"));
	add(facts, "job", text);
	buffer_format(text, "%s (%s), SHA-256 %s", json_get_text(job, "sample_name"),
		      units_format_size(json_get_count(job, "sample_bytes")).text,
		      json_get_text(job, "sample_sha256"));
	add(facts, "sample", text);
	for (size_t i = 0; i < json_array_size(results) && i < RESULTS_SHOWN; i++)
		buffer_format(text, "%s%s (%s)", i ? ", " : "",
			      json_get_text(json_array_get(results, i), "file"),
			      units_format_size(json_get_count(json_array_get(results, i), "bytes"))
				      .text);
	add_count(text, amount_minus(json_array_size(results), RESULTS_SHOWN), "more file", "");
	add_count(text, json_get_count(job, "results_left_out"), "other member", " left out");
	add(facts, "results", text);
}

static void add_capture(const json_t *manifest, json_t *facts, struct buffer *text)
{
	scoped_free char *capture = capture_describe(manifest);
	scoped_free char *held = frames_held_describe(frames_held_in(manifest));

	buffer_text(text, capture);
	add(facts, "capture", text);
	if (held)
		buffer_text(text, held);
	add(facts, "held", text);
}

static void add_rules(const struct report *r, json_t *facts, struct buffer *text)
{
	const json_t *policy = json_object_get(r->input->manifest, "policy");
	const json_t *counters = json_object_get(r->head, "counters");

	if (!json_is_object(policy))
		buffer_text(text, "none, so nothing was blocked");
	else if (json_get_flag(counters, "compared"))
		buffer_format(text, "%s; the kernel's counters %s", json_get_text(policy, "mode"),
			      json_array_size(json_object_get(counters, "disagreements"))
				      ? "DISAGREE"
				      : "agree");
	else
		buffer_format(text, "%s; not compared with the kernel: %s",
			      json_get_text(policy, "mode"), json_get_text(counters, "why_not"));
	if (json_get_count(counters, "dropped_by_tc"))
		buffer_format(text,
			      "; a rate limiter dropped %" PRIu64 " of the guest's frames first",
			      json_get_count(counters, "dropped_by_tc"));
	add(facts, "policy", text);
	if (json_get_flag(r->head, "simulated"))
		buffer_text(
			text,
			"every answer but a pinhole's came from the gateway, and no real server");
	add(facts, "simulated", text);
}

json_t *render_facts(const struct report *r)
{
	const struct totals *t = &r->tables->totals;
	const uint64_t frames = t->frames[SIDE_GUEST] + t->frames[SIDE_NETWORK];
	const uint64_t flows = t->tcp_flows + t->udp_flows + t->other_flows;
	json_t *facts = json_build("[]");
	scoped_buffer struct buffer text = { 0 };

	if (r->input->manifest) {
		add_run(r, facts, &text);
		if (json_is_object(json_object_get(r->head, "job")))
			add_job(json_object_get(r->head, "job"), facts, &text);
		add_capture(r->input->manifest, facts, &text);
		add_rules(r, facts, &text);
	}
	buffer_format(&text, "%" PRIu64 " frame%s in %" PRIu64 " flow%s; sent %s, received %s",
		      frames, text_plural(frames), flows, text_plural(flows),
		      units_format_size(t->bytes[SIDE_GUEST]).text,
		      units_format_size(t->bytes[SIDE_NETWORK]).text);
	add(facts, "traffic", &text);
	add_count(&text, t->undecoded, "frame", " that could not be decoded");
	add_count(&text, t->malformed, "malformed frame", "");
	add_count(&text, t->clipped, "frame", " not captured whole");
	add_count(&text, t->decode_errors[DECODE_ERROR_UNDECODED], "malformed message", "");
	add_count(&text, t->decode_errors[DECODE_ERROR_HOLE], "hole", " in the streams");
	add_count(&text, t->decode_errors[DECODE_ERROR_GUEST_ANSWER], "DNS answer",
		  " that the guest sent itself");
	add_count(&text, t->cuts[CUT_TIMELINE], "event", " past the timeline's limit");
	add_count(&text, t->contacts_cut, "contact", " past the limit of the search for beacons");
	add_count(&text, t->gateway_torn, "unfinished line", " at the end of gateway.jsonl");
	add(facts, "passed over", &text);
	json_each_member(json_object_get(r->head, "set_aside"), key, value)
		add_count(&text, (uint64_t)json_integer_value(value), report_noun(key), "");
	add(facts, "set aside", &text);
	json_each_item(json_object_get(r->head, "left_out"), i, value)
		buffer_format(&text, "%s%s", i ? "; " : "", json_string_value(value));
	add(facts, "left out", &text);
	if (r->class)
		buffer_format(
			&text,
			"only the gateway's rows of class %s (%zu); the verdict is the whole run's",
			r->class, r->sections[SECTION_GATEWAY].count);
	add(facts, "shown", &text);
	return facts;
}
