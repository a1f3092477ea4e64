#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/gaps.h"
#include "firewall/replay/replay.h"
#include "firewall/replay/replay_state.h"

struct audit {
	const struct policy_replay *replay;
	bool whole; /* the capture has every frame that the counters counted */
	bool ahead; /* what only the counters have is not written yet, or is in the next bundle */
	struct counter_audit found;
	uint64_t uncounted;     /* blocked frames that the capture has and the counters lack */
	json_t *short_counters; /* those disagreements, unless tc explains them */
};

static bool is_one_of(const char *counter, const enum reason *reasons, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (text_equal(counter, reason_name(reasons[i])))
			return true;
	}
	return false;
}

/* The rules drop the later fragments of a datagram whose first one tc has dropped. */
static uint64_t excused_excess(const struct audit *a, const char *counter)
{
	if (!text_equal(counter, reason_name(FRAGMENT)))
		return 0;
	return a->found.dropped_by_tc || a->replay->sent_while_unread
		       ? a->replay->later_fragments_passed
		       : 0;
}

static json_t *disagreement(const char *counter, uint64_t judged, uint64_t kernel)
{
	return json_build("{so so so}", "counter", json_text(counter), "report", json_count(judged),
			  "kernel", json_count(kernel));
}

static void compare(struct audit *a, const char *counter, uint64_t kernel)
{
	static const enum reason by_amount[] = { RATE_LIMIT, UPLOAD_QUOTA, FLOW_TABLE_FULL };
	static const enum reason by_time[] = { NO_LEASE, LINK_TRAFFIC };
	static const enum reason is_link_traffic[] = { ARP_FOR_OTHERS, ARP_ANNOUNCE, DHCP_PORT };
	static const enum reason routine[] = { IPV6_OFF,      ARP_ANNOUNCE, DHCP_PORT,
					       BROADCAST_MAC, SOURCE_ROUTE, NO_ADDRESS };
	const uint64_t *count = map_find_text(&a->replay->counts, counter);
	const uint64_t judged = count ? *count : 0;
	const uint64_t slack =
		a->replay->unsure + (is_one_of(counter, is_link_traffic, ARRAY_LEN(is_link_traffic))
					     ? replay_dropped(a->replay, LINK_TRAFFIC)
					     : 0);
	const uint64_t excused = excused_excess(a, counter);
	const bool more = kernel > judged + excused + (a->whole ? a->replay->unsure : 0) &&
			  !is_one_of(counter, by_time, ARRAY_LEN(by_time));

	if (is_one_of(counter, by_amount, ARRAY_LEN(by_amount))) {
		if (kernel)
			json_put(a->found.over_limits, counter, json_count(kernel));
		return;
	}
	if (more && (a->ahead || is_one_of(counter, routine, ARRAY_LEN(routine))))
		a->found.unexplained += kernel - judged - excused;
	else if (more)
		a->found.unseen += kernel - judged - excused;
	if (a->found.why_not)
		return;
	if (more && a->whole)
		json_push(a->found.disagreements, disagreement(counter, judged, kernel));
	if (judged > kernel + slack) {
		a->uncounted += judged - kernel - slack;
		json_push(a->short_counters, disagreement(counter, judged, kernel));
	}
}

/* The kernel's counts of dropped frames, by the names that replay_entry was given. */
static json_t *kernel_counts(const struct policy_replay *r)
{
	json_t *counts = json_build("{}");

	map_each(&r->counts, const void, count)
		json_object_set_new(counts, map_key(&r->counts, count), json_count(0));
	/* What is dropped as unrecorded is in no capture, and the manifest has it as held. */
	for (size_t i = 0; i < UNRECORDED; i++)
		json_put(counts, reason_name((enum reason)i),
			 json_count(replay_dropped(r, (enum reason)i)));
	json_each_item(json_object_get(r->record, "rules"), i, rule) {
		const char *text = json_get_text(rule, "rule");
		scoped_free char *name =
			text_equal(text, "built-in")
				? text_format("built-in %s", json_get_text(rule, "label"))
				: text_copy(text);

		if (text_equal(json_get_text(rule, "direction"), "from_guest") &&
		    text_equal(json_get_text(rule, "action"), "deny"))
			json_put(counts, name, json_count(json_get_count(rule, "packets")));
	}
	return counts;
}

static bool borders_on_rollover(const json_t *manifest)
{
	return manifest_follows_rollover(manifest) ||
	       text_equal(json_get_text(manifest, "end_reason"), "rollover");
}

static const char *why_not_comparable(const struct policy_replay *r)
{
	const json_t *manifest = r->input->manifest;

	if (!r->record)
		return "nothing was enforced";
	if (r->trouble[0])
		return r->trouble;
	if (r->input->live || *json_get_text(manifest, "salvaged"))
		return "the counters and the capture end at different times";
	if (borders_on_rollover(manifest))
		return "a rollover cuts the counters and the capture at slightly different times";
	return NULL;
}

struct counter_audit replay_audit(const struct policy_replay *r)
{
	const json_t *manifest = r->input->manifest;
	const bool all_judged =
		!r->unjudged && !*json_get_text(manifest, "filter") && !r->input->absent;
	const bool whole = all_judged && completeness_of(manifest) == COMPLETE;
	const bool whole_so_far =
		all_judged && r->input->live && !json_array_size(json_object_get(manifest, "gaps"));
	scoped_json json_t *short_counters = json_build("[]");
	struct audit a = { r,
			   whole,
			   whole_so_far || (whole && borders_on_rollover(manifest)),
			   { why_not_comparable(r), r->trouble[0] != '\0', 0, 0, json_build("[]"),
			     json_build("{}"), json_get_count(r->record, "dropped_by_tc") },
			   .short_counters = short_counters };
	scoped_json json_t *counts = kernel_counts(r);

	json_each_member(counts, name, count)
		compare(&a, name, (uint64_t)json_integer_value(count));
	/* Nothing says which frames tc dropped, so only the sum can be held against its count. */
	if (a.uncounted <= a.found.dropped_by_tc + r->blocked_while_unread)
		return a.found;
	json_each_item(short_counters, i, entry)
		json_push(a.found.disagreements, json_incref(entry));
	return a.found;
}

/* Every judgement is the start of its entry. */
static const uint64_t *count_of(const struct frame_decision *decision)
{
	return ((const struct entry *)decision)->count;
}

uint64_t replay_count(const struct frame_decision *decision)
{
	return count_of(decision) ? *count_of(decision) : 0;
}

/* In a sealed bundle, the frames after this one must be accounted for too. */
bool replay_counted(const struct policy_replay *r, const struct frame_decision *decision,
		    uint64_t count)
{
	const uint64_t *total = count_of(decision);
	scoped_json json_t *counts = kernel_counts(r);
	const uint64_t kernel = total ? json_get_count(counts, map_key(&r->counts, total)) : 0;

	return kernel && kernel >= count && (r->input->live || kernel + r->unsure >= *total);
}
