/* policy check and reload. */
#include <stdio.h>

#include "agent/supervisor/client.h"
#include "agent/supervisor/gateway_check.h"
#include "cli/cli.h"
#include "core/json.h"
#include "core/text.h"
#include "firewall/compile/compile.h"
#include "firewall/policy/advice.h"
#include "firewall/policy/named_rules.h"

/* Prints what advice_on gave, on stderr. */
static void print_advice(const char *path, const json_t *warnings)
{
	json_each_item(warnings, i, entry) {
		const unsigned int line = (unsigned int)json_get_count(entry, "line");
		scoped_free char *place = line ? text_format("%s:%u", path, line) : text_copy(path);

		(void)fprintf(stderr, "%s: warning: %s\n", place, json_get_text(entry, "warning"));
	}
}

static size_t count_lines(const struct rules *rules)
{
	size_t count = 0;

	for (size_t i = 0; i < rules->count; i++)
		count += rules->items[i].line &&
			 (i == 0 || rules->items[i].counter != rules->items[i - 1].counter);
	return count;
}

static int check(struct call *call, struct err *e)
{
	const char *path = call->operands[0];
	scoped_policy_source struct policy_source source = { 0 };
	scoped_policy struct policy policy = { 0 };
	scoped_ruleset struct ruleset ruleset = { 0 };

	/* Compiling finds a policy that is too large. */
	if (policy_load_file(&policy, &source, path, e) < 0 ||
	    gateway_check_files(&policy, e) < 0 ||
	    compile_guest(&ruleset, &policy, &(struct guest){ .hooks_by_name = true }, e) < 0)
		return -1;
	scoped_json json_t *result = json_build(
		"{ss so so sO so so}", "mode", policy_mode_name(policy.mode), "egress_rules",
		json_count(count_lines(&policy.egress)), "inbound_rules",
		json_count(count_lines(&policy.inbound)), "resolved", source.resolved, "expected",
		expected_to_json(&policy.expected), "warnings", advice_on(&policy));

	if (cli_flag(call, "json")) {
		cli_print_json(result);
		return STATUS_OK;
	}
	print_advice(path, json_object_get(result, "warnings"));
	cli_print_field(path, 0);
	printf(": valid; mode %s, egress rules: %zu, inbound rules: %zu",
	       policy_mode_name(policy.mode), count_lines(&policy.egress),
	       count_lines(&policy.inbound));
	if (expected_count(&policy.expected))
		printf(", expected: %zu", expected_count(&policy.expected));
	printf("\n");
	return STATUS_OK;
}

/* What the live run's status says of its policy. */
static json_t *ask_for_record(const struct call *call, const char *name, struct err *e)
{
	scoped_json json_t *status = client_status(&call->spool, name, CLIENT_TIMEOUT, e);
	json_t *record = json_object_get(status, "policy");

	if (*json_get_text(record, "path"))
		return json_incref(record);
	if (status)
		err_usage(e, "the run of %s only observes; start it with --policy", name);
	return NULL;
}

/* Names are resolved here, so that a slow resolver cannot make the supervisor miss a lease. */
static int reload(struct call *call, struct err *e)
{
	const char *name = call->name;
	scoped_json json_t *record = ask_for_record(call, name, e);

	if (!record)
		return -1;
	const char *given = cli_flag(call, "policy");
	const json_t *history = json_object_get(record, "history");
	const json_t *latest = json_array_get(history, json_array_size(history) - 1);
	scoped_free char *path = io_absolute(NULL, given ? given : json_get_text(record, "path"));
	scoped_policy_source struct policy_source source = { 0 };
	scoped_policy struct policy policy = { 0 };

	if (policy_load_file(&policy, &source, path, e) < 0)
		return -1;
	/* The supervisor checks this too, but not for a dry run, nor if it is an older version. */
	if (named_rules_check_reload(&policy, path, json_object_get(latest, "resolved"), e) < 0 ||
	    gateway_check_files(&policy, e) < 0)
		return -1;
	scoped_json json_t *warnings = advice_on(&policy);

	print_advice(path, warnings);
	if (!cli_flag(call, "dry-run") && client_reload(&call->spool, name, &source, e) < 0)
		return -1;
	printf("%s %s: ", cli_flag(call, "dry-run") ? "would reload" : "reloaded", name);
	cli_print_field(path, 0);
	printf(", mode %s\n", policy_mode_name(policy.mode));
	return STATUS_OK;
}

const struct verb verb_policy_check = {
	.name = "policy check",
	.operands = "FILE",
	.operand_help = OPERANDS({ "FILE", "the policy" }),
	.summary = "Check a policy, and warn of what is probably not meant",
	.details = "Errors start with file:line: and exit 2. Warnings go to stderr and exit 0.",
	.flags = FLAGS({ FLAG_JSON }),
	.operand_count = { 1, 1 },
	.lenient = true,
	.run = check,
};

const struct verb verb_reload = {
	.name = "reload",
	.operands = "NAME",
	.operand_help = OPERANDS({ OPERAND_NAME }),
	.summary = "Apply a live run's changed policy",
	.details = "The rules change at one stroke, or on any error not at all. Connections that "
		   "the new policy allows go on. If the others cannot be revoked, it fails with "
		   "the new policy in force, and the guest has no network until they are. The "
		   "bundle keeps both policies, each with its time.",
	.flags = FLAGS({ "policy", "FILE", "use this file from now on" }, { FLAG_DRY_RUN }),
	.guest_name = GUEST_NAME_REQUIRED,
	.lenient = true,
	.run = reload,
};
