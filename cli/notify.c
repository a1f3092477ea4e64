#include "agent/publish/notify.h"

#include <stdio.h>

#include "cli/cli.h"
#include "core/json.h"

static void print_outcome(void *context, const json_t *outcome)
{
	if (context)
		cli_print_row(context, outcome);
	else
		printf("%s/%s: %s\n", json_get_text(outcome, "name"), json_get_text(outcome, "run"),
		       json_get_text(outcome, "result"));
}

static int notify(struct call *call, struct err *e)
{
	struct json_rows rows = { "notices" };
	struct json_rows *as_json = cli_flag(call, "json") ? &rows : NULL;
	int status = STATUS_OK;

	if (cli_flag(call, "waive"))
		status = notify_waive(&call->spool, print_outcome, as_json, e);
	else if (call->config.notify.url)
		status = notify_run(&call->config, &call->spool, print_outcome, as_json, e);
	else if (!cli_flag(call, "if-configured"))
		return err_usage(
			e, "nobody is to be told; add [notify] as tapwitness.conf(5) describes");
	cli_end_rows(call, &rows);
	return status;
}

const struct verb verb_notify = {
	.name = "notify",
	.summary = "Post each sealed run's summary to a workflow",
	.details = "Exports and stores every run that the url in [notify] has not accepted yet, "
		   "and posts its summary there, signed and with a link to its page. Exits 4 while "
		   "any still waits.",
	.flags = FLAGS({ "waive", NULL, "post nothing, now or later, for the runs so far" },
		       { "if-configured", NULL, "without [notify], do nothing and exit 0" },
		       { FLAG_JSON }),
	.run = notify,
};
