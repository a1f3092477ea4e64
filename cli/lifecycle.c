#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "agent/bucket_rules.h"
#include "cli/cli.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "upload/s3/bucket.h"

/* AWS takes a while to show new rules. */
#define READ_BACKS 5

static void print_lines(const char *label, const json_t *lines)
{
	json_each_item(lines, i, line) {
		printf("  %s: ", label);
		cli_print_field(json_string_value(line), 0);
		putchar('\n');
	}
}

static void print_class(const json_t *class)
{
	printf("%-9s", json_get_text(class, "class"));
	cli_print_field(json_get_text(class, "prefix"), 16);
	if (json_get_count(class, "expires_after_days")) {
		printf("  expires after %" PRIu64 "d, by the rule ",
		       json_get_count(class, "expires_after_days"));
		cli_print_field(json_get_text(class, "rule"), 0);
		putchar('\n');
	} else {
		printf("  does not expire by age\n");
	}
	print_lines("PROBLEM", json_object_get(class, "problems"));
	print_lines("note", json_object_get(class, "notes"));
}

static bool has_problems(const json_t *classes)
{
	json_each_item(classes, i, class) {
		if (json_array_size(json_object_get(class, "problems")))
			return true;
	}
	return false;
}

static int print_check(const struct call *call, json_t *classes, bool versioned)
{
	scoped_json json_t *out = json_build("{sb sb sO}", "ok", !has_problems(classes),
					     "versioned", versioned, "classes", classes);

	if (cli_flag(call, "json"))
		cli_print_json(out);
	for (size_t i = 0; !cli_flag(call, "json") && i < json_array_size(classes); i++)
		print_class(json_array_get(classes, i));
	return has_problems(classes) ? STATUS_FINDING : STATUS_OK;
}

static int check_until_right(const struct call *call, struct store *store, int tries, struct err *e)
{
	for (;; clock_sleep(store->settings->timeout / 24)) {
		scoped_bucket_rules struct bucket_rules rules = { 0 };
		scoped_json json_t *classes =
			bucket_rules_read(&rules, store, &call->config.retention, e) < 0
				? NULL
				: bucket_rules_check(&rules, store, e);

		if (!classes)
			return -1;
		if (!has_problems(classes) || --tries == 0)
			return print_check(call, classes, rules.plan.versioned);
	}
}

static int check(struct call *call, struct err *e)
{
	scoped_store struct store store = { 0 };

	return store_open(&store, &call->config.store, e) < 0
		       ? -1
		       : check_until_right(call, &store, 1, e);
}

static int show(struct call *call, struct err *e)
{
	scoped_free char *xml = NULL;
	struct lifecycle plan;

	lifecycle_derive(&plan, &call->config.store, &call->config.retention);
	plan.versioned = cli_flag(call, "versioned") || call->config.store.object_lock;
	if (lifecycle_merge(&plan, "", &xml, e) < 0)
		return -1;

	scoped_json json_t *rules = lifecycle_parse(xml ? xml : "", e);
	scoped_json json_t *out =
		rules ? json_build("{so so}", "classes", lifecycle_check(&plan, rules), "xml",
				   json_text(xml))
		      : NULL;

	if (!out)
		return -1;
	if (cli_flag(call, "json"))
		cli_print_json(out);
	else
		printf("%s", xml ? xml : "No rules: everything is kept for ever.\n");
	return STATUS_OK;
}

static int apply(struct call *call, struct err *e)
{
	scoped_store struct store store = { 0 };
	scoped_bucket_rules struct bucket_rules rules = { 0 };
	scoped_free char *xml = NULL;

	if (store_open(&store, &call->config.store, e) < 0 ||
	    bucket_rules_read(&rules, &store, &call->config.retention, e) < 0 ||
	    lifecycle_merge(&rules.plan, rules.text, &xml, e) < 0 ||
	    (!cli_flag(call, "shorten") &&
	     lifecycle_refuse_shorter(&rules.plan, rules.text, e) < 0))
		return -1;
	if (!cli_flag(call, "dry-run"))
		return bucket_write_lifecycle(&store, xml, &rules.reply, e) < 0
			       ? -1
			       : check_until_right(call, &store, READ_BACKS, e);

	scoped_json json_t *out = json_build("{so}", "xml", json_text(xml));

	if (cli_flag(call, "json"))
		cli_print_json(out);
	for (char *rest = xml; !cli_flag(call, "json") && rest && *rest; putchar('\n'))
		cli_print_field(strsep(&rest, "\n"), 0);
	return STATUS_OK;
}

const struct verb verb_lifecycle_show = {
	.name = "lifecycle show",
	.summary = "Print the bucket rules that [retention] asks for",
	.details = "As S3's XML. Nothing is sent to the store.",
	.flags = FLAGS({ "versioned", NULL, "for a bucket that has versions" }, { FLAG_JSON }),
	.run = show,
};

const struct verb verb_lifecycle_check = {
	.name = "lifecycle check",
	.summary = "Compare the bucket's rules with [retention]",
	.details = "Exits 3 if a rule would expire evidence too early, or none expires it, and 4 "
		   "if it may not look.",
	.flags = FLAGS({ FLAG_JSON }),
	.run = check,
};

const struct verb verb_lifecycle_apply = {
	.name = "lifecycle apply",
	.summary = "Write our rules into the bucket, and check them",
	.details = "Other people's rules keep their meaning. The new ones also apply to what is "
		   "already stored. It needs a key that may change the bucket's settings.",
	.flags = FLAGS({ "shorten", NULL, "allow a shorter age than the one in force" },
		       { FLAG_DRY_RUN }, { FLAG_JSON }),
	.run = apply,
};
