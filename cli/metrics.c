#include "cli/metrics.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/capture_facts.h"
#include "evidence/receipt.h"

static void announce(const char *name, const char *type, const char *help)
{
	printf("# HELP tapwitness_%s %s\n# TYPE tapwitness_%s %s\n", name, help, name, type);
}

static void print_gauge(const char *name, const char *help, uint64_t value)
{
	announce(name, "gauge", help);
	printf("tapwitness_%s %" PRIu64 "\n", name, value);
}

static uint64_t sum_of_nics(const json_t *run, const char *key)
{
	uint64_t sum = 0;

	json_each_item(json_object_get(run, "interfaces"), i, nic)
		sum += json_get_count(nic, key);
	return sum;
}

static uint64_t recorded(const json_t *run)
{
	return sum_of_nics(run, "frames_from_guest") + sum_of_nics(run, "frames_to_guest");
}

static uint64_t lost(const json_t *run)
{
	return sum_of_nics(run, "frames_lost");
}

static uint64_t gaps(const json_t *run)
{
	return json_array_size(json_object_get(run, "gaps"));
}

static uint64_t blocked(const json_t *run)
{
	const json_t *policy = json_object_get(run, "policy");
	uint64_t sum = 0;

	json_each_item(json_object_get(policy, "rules"), i, value)
		sum += text_equal(json_get_text(value, "action"), "deny") &&
				       text_equal(json_get_text(value, "direction"), "from_guest")
			       ? json_get_count(value, "packets")
			       : 0;
	/* What was dropped as unrecorded counts as held: the policy may well have allowed it. */
	json_each_member(json_object_get(policy, "dropped"), reason, value) {
		if (!text_starts(reason, "in_") && !text_equal(reason, "unrecorded"))
			sum += (uint64_t)json_integer_value(value);
	}
	return sum;
}

static uint64_t count_in_state(const json_t *runs, const char *state)
{
	uint64_t count = 0;

	json_each_item(runs, i, run)
		count += text_equal(json_get_text(run, "state"), state);
	return count;
}

static void print_labelled(const char *name, const json_t *run, const char *label, uint64_t value)
{
	if (json_object_get(run, "interfaces"))
		printf("tapwitness_%s{guest=\"%s\",%s} %" PRIu64 "\n", name,
		       json_get_text(run, "name"), label, value);
}

static void print_capture(const json_t *runs)
{
	announce("frames_held_total", "counter",
		 "Frames of the open bundle that were dropped as they could not be recorded.");
	json_each_item(runs, i, run) {
		const struct frames_held held = frames_held_in(run);

		print_labelled("frames_held_total", run, "direction=\"from_guest\"",
			       held.from_guest);
		print_labelled("frames_held_total", run, "direction=\"to_guest\"", held.to_guest);
	}
	announce("capture_mode", "gauge", "1 for the mode in which the run captures, and else 0.");
	json_each_item(runs, i, run) {
		const bool is_inline = text_equal(capture_mode(run), "inline");

		print_labelled("capture_mode", run, "mode=\"inline\"", is_inline);
		print_labelled("capture_mode", run, "mode=\"passive\"", !is_inline);
	}
}

static int print_backlog(const struct call *call, struct err *e)
{
	struct backlog backlog = { 0 };
	int result = STATUS_OK;

	if (call->config_error)
		result = err_usage(e,
				   "the backlog cannot be told until the configuration is mended");
	else if (call->config.store.endpoint)
		result = receipt_backlog(&call->spool, &call->config.store, &backlog, e);
	print_gauge("backlog_known", "Whether the backlog could be told.", result >= 0);
	if (result < 0)
		return -1;
	print_gauge("backlog_bundles", "Sealed bundles and exports that wait for the store.",
		    backlog.count);
	print_gauge("backlog_bytes", "Their size.", backlog.bytes);
	print_gauge("backlog_oldest_seconds", "How long ago the oldest of them was sealed.",
		    backlog.count && backlog.oldest < clock_wall()
			    ? (uint64_t)((clock_wall() - backlog.oldest) / SECOND)
			    : 0);
	return STATUS_OK;
}

int metrics_print(const struct call *call, const json_t *runs, struct err *e)
{
	static const struct {
		const char *name;
		const char *type;
		const char *help;
		uint64_t (*of)(const json_t *run);
	} per_run[] = {
		{ "frames_total", "counter", "Frames recorded in the open bundle.", recorded },
		{ "frames_lost_total", "counter", "Frames lost from the open bundle.", lost },
		{ "packets_blocked_total", "counter",
		  "The guest's frames that the rules dropped, routine ones included.", blocked },
		{ "gaps", "gauge", "Gaps in the open bundle.", gaps },
	};
	const uint64_t dead = count_in_state(runs, "dead");
	const uint64_t silent = count_in_state(runs, "not_responding");

	print_gauge("runs_live", "Runs that are recording.", json_array_size(runs) - dead - silent);
	print_gauge("runs_dead", "Runs that died and are not sealed.", dead);
	print_gauge("runs_not_responding", "Runs whose supervisor does not answer.", silent);
	for (size_t i = 0; i < ARRAY_LEN(per_run); i++) {
		announce(per_run[i].name, per_run[i].type, per_run[i].help);
		json_each_item(runs, k, run) {
			if (json_object_get(run, "interfaces"))
				printf("tapwitness_%s{guest=\"%s\"} %" PRIu64 "\n", per_run[i].name,
				       json_get_text(run, "name"), per_run[i].of(run));
		}
	}
	print_capture(runs);
	return print_backlog(call, e);
}
