#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "agent/supervisor/client.h"
#include "cli/metrics.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "evidence/capture_facts.h"

#define ANSWER_TIMEOUT (3 * SECOND)
#define LOOK_TRIES 3

/* Adds the guest's entry, if it has one, and returns the exit status that it calls for. */
static int look_at(const struct spool *spool, const char *name, json_t *runs, struct err *e)
{
	for (int tries = 0; tries < LOOK_TRIES; tries++) {
		json_t *entry = client_status(spool, name, ANSWER_TIMEOUT, e);
		scoped_names struct names open = { 0 };

		if (entry) {
			json_push(runs, entry);
			return STATUS_OK;
		}
		if (e->status == STATUS_LATER)
			break;
		if (e->code != ESRCH ||
		    spool_journals(spool, name, SPOOL_JOURNAL_SUFFIX, &open, e) < 0)
			return -1;
		/* A run has begun meanwhile, and a journal may be its own. */
		if (run_lock_is_live(spool, name))
			continue;
		for (size_t i = 0; i < open.count; i++)
			json_push(runs, json_build("{ss ss ss}", "name", name, "run", open.items[i],
						   "state", "dead"));
		return open.count ? STATUS_FINDING : STATUS_OK;
	}
	json_push(runs, json_build("{ss ss}", "name", name, "state", "not_responding"));
	return STATUS_LATER;
}

static void print_cap(const char *name, const json_t *cap)
{
	const int64_t period = (int64_t)json_get_count(cap, "period_seconds") * SECOND;

	printf("  %-15s %s of %s used", name, units_format_size(json_get_count(cap, "used")).text,
	       units_format_size(json_get_count(cap, "limit")).text);
	if (period)
		printf(" in %s", units_format_duration(period).text);
	if (json_get_flag(cap, "spent"))
		printf("; SPENT");
	if (json_get_count(cap, "refused"))
		printf("; requests refused for it so far: %" PRIu64,
		       json_get_count(cap, "refused"));
	printf("\n");
}

/* Only what has counted something, since a policy may have thousands of rules. */
static void print_policy(const json_t *policy)
{
	scoped_free char *causes = cut_causes_describe(policy);
	const bool open = json_get_flag(policy, "network_open");

	printf("  policy          %s, network %s%s\n", json_get_text(policy, "mode"),
	       open ? "open" : "closed: ",
	       open ? "" : cut_cause_words(json_get_text(policy, "closed_because")));
	if (causes)
		printf("  network cuts    %s\n", causes);
	json_each_member(json_object_get(policy, "caps"), name, cap)
		print_cap(name, cap);
	json_each_item(json_object_get(policy, "unchecked"), i, item)
		printf("  note            %s\n", json_string_value(item));
	json_each_item(json_object_get(policy, "rules"), i, item) {
		const char *label = json_get_text(item, "label");

		if (json_get_count(item, "packets"))
			printf("  %-5s %9" PRIu64 " %s%s%s%s\n", json_get_text(item, "action"),
			       json_get_count(item, "packets"),
			       text_equal(json_get_text(item, "direction"), "to_guest") ? "inbound "
											: "",
			       json_get_text(item, "rule"), *label ? " label=" : "", label);
	}
	json_each_member(json_object_get(policy, "dropped"), reason, item) {
		if (json_integer_value(item))
			printf("  drop  %9lld %s\n", json_integer_value(item), reason);
	}
}

static void print_interface(const json_t *interface)
{
	const char *learned = json_get_text(interface, "dhcp_address");
	const uint64_t sent = json_get_count(interface, "frames_from_guest");
	scoped_free char *held = frames_held_describe(frames_held_on(interface));

	printf("  %-15s %s, %" PRIu64 " frame%s from the guest, %" PRIu64 " to it, %" PRIu64
	       " lost\n",
	       json_get_text(interface, "name"), json_get_text(interface, "state"), sent,
	       text_plural(sent), json_get_count(interface, "frames_to_guest"),
	       json_get_count(interface, "frames_lost"));
	if (held)
		printf("  held            %s\n", held);
	if (*learned)
		printf("  address         %s, from DHCP\n", learned);
	else if (json_object_get(interface, "dhcp_address"))
		printf("  address         none from DHCP yet, so other IPv4 is blocked\n");
}

static void print_run(const json_t *run)
{
	scoped_free char *state = text_from_code(json_get_text(run, "state"));
	scoped_free char *capture = capture_describe(run);
	scoped_free char *shown = text_escape(capture);

	printf("%s  %s  %s%s\n", json_get_text(run, "name"), state, json_get_text(run, "run"),
	       text_equal(state, "dead") ? "  ('tapwitness cleanup' salvages it)" : "");
	if (json_object_get(run, "interfaces"))
		printf("  capture         %s\n", shown);
	json_each_item(json_object_get(run, "interfaces"), i, item)
		print_interface(item);
	json_each_item(json_object_get(run, "serial"), i, item) {
		scoped_free char *port_state = text_from_code(json_get_text(item, "state"));

		printf("  serial/%-8zu %s, %s\n", i, port_state,
		       units_format_size(json_get_count(item, "bytes")).text);
	}
	if (json_is_object(json_object_get(run, "policy")))
		print_policy(json_object_get(run, "policy"));
	else if (json_object_get(run, "policy"))
		printf("  policy          none: this run only observes\n");
	cli_print_gaps(run, "  gap             ");
}

static int status(struct call *call, struct err *e)
{
	scoped_json json_t *runs = json_build("[]");
	scoped_names struct names guests = { 0 };
	int worst = STATUS_OK;

	if (call->name)
		names_add(&guests, call->name);
	else if (spool_guests(&call->spool, "run", &guests, e) < 0)
		return -1;
	for (size_t i = 0; i < guests.count; i++) {
		const int result = look_at(&call->spool, guests.items[i], runs, e);

		if (result < 0)
			return -1;
		if (result && worst != STATUS_FINDING)
			worst = result;
	}
	if (cli_flag(call, "prometheus"))
		return metrics_print(call, runs, e);
	if (cli_flag(call, "json")) {
		scoped_json json_t *all = json_build("{sO}", "runs", runs);

		cli_print_json(all);
	} else if (!json_array_size(runs)) {
		printf("no live run\n");
	} else {
		json_each_item(runs, i, run)
			print_run(run);
	}
	return call->name && !json_array_size(runs) ? STATUS_FINDING : worst;
}

const struct verb verb_status = {
	.name = "status",
	.operands = "[NAME]",
	.operand_help = OPERANDS({ "NAME", "only this guest" }),
	.summary = "Show the live runs",
	.details =
		"Exits 3 if a run is dead or NAME has none, and 4 if a supervisor does not answer.",
	.flags = FLAGS({ FLAG_JSON },
		       { "prometheus", NULL, "print metrics for node_exporter, and exit 0" }),
	.guest_name = GUEST_NAME_OPTIONAL,
	.lenient = true,
	.run = status,
};
