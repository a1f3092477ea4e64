#include "cli/report_input.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "report/collect/gateway_log.h"

static const char *const condition_names[CONDITIONS] = { "blocked", "new-host", "gaps",
							 "findings" };

static int read_conditions(const struct call *call, bool wanted[CONDITIONS], struct err *e)
{
	for (size_t i = 0; i < call->flag_count; i++) {
		scoped_free char *list = text_equal(call->flags[i].name, "fail-on")
						 ? text_copy(call->flags[i].value)
						 : NULL;

		for (char *rest = list; rest;) {
			const char *word = text_trim(strsep(&rest, ","));
			size_t found = 0;

			while (found < CONDITIONS && !text_equal(word, condition_names[found]))
				found++;
			if (found == CONDITIONS)
				return err_usage(e,
						 "--fail-on takes blocked, new-host, gaps and "
						 "findings, joined by commas; not '%.40s'",
						 word);
			wanted[found] = true;
		}
	}
	return 0;
}

static bool has_gaps(struct verdict verdict)
{
	return verdict_has(verdict, CODE_GAPS) || verdict_has(verdict, CODE_CUT) ||
	       verdict_has(verdict, CODE_FAILED);
}

/* A CI job must not pass because there was nothing to look at. */
static const char *doubt_of(enum condition condition, const struct report_input *input)
{
	const struct input *run = &input->inputs[INPUT_RUN];
	const struct report_outcome *found = &input->result.outcome;

	if (found->verdict.not_analysed)
		return "the guest was not analysed";
	if (run->live)
		return "the run is not sealed";
	if (condition != ON_GAPS && verdict_has(found->verdict, CODE_HELD))
		return "frames from the guest were held, and nothing says what they were";
	if (condition == ON_BLOCKED && !json_is_object(json_object_get(run->manifest, "policy")))
		return "no policy was enforced";
	if (condition == ON_BLOCKED && found->unjudged)
		return "not all that was dropped could be judged";
	if (condition == ON_BLOCKED && found->gateway_damage)
		return "the gateway's log is damaged";
	if (condition != ON_NEW_HOST && condition != ON_FINDINGS)
		return NULL;
	if (has_gaps(found->verdict) || *json_get_text(run->manifest, "filter"))
		return "not all frames were seen";
	if (found->undecoded)
		return "not all frames could be decoded";
	if (condition == ON_FINDINGS && found->contacts_cut)
		return "there were too many contacts to search them all for beacons";
	return NULL;
}

static enum status check(enum condition condition, const struct report_input *input)
{
	const char *found = input->result.outcome.found[condition];
	const char *doubt = doubt_of(condition, input);

	if (*found) {
		log_line("--fail-on %s: found: %s", condition_names[condition], found);
		return STATUS_FINDING;
	}
	if (doubt)
		log_line("--fail-on %s: cannot tell, since %s", condition_names[condition], doubt);
	return doubt ? STATUS_LATER : STATUS_OK;
}

static bool is_page(const char *path)
{
	return text_ends(path, ".html") || text_ends(path, ".htm");
}

static int ask_for_class(struct report_input *input, const char *class, struct err *e)
{
	const struct input *run = &input->inputs[INPUT_RUN];

	if (!class)
		return 0;
	if (!text_equal(class, "read") && !text_equal(class, "write"))
		return err_usage(e, "--class takes read or write, not '%.40s'", class);
	if (!gateway_log_exists(&(struct input_reader){ run->manifest, .files = run->files }))
		return err_usage(e, "--class needs a gateway log, which only a run with mode = "
				    "controlled or simulated has");
	input->request.options.class = text_equal(class, "read") ? CLASS_READ : CLASS_WRITE;
	return 0;
}

static enum report_task task_of(const struct call *call)
{
	if (cli_flag(call, "html"))
		return TASK_HTML;
	if (cli_flag(call, "jsonl"))
		return TASK_JSONL;
	if (cli_flag(call, "summary"))
		return TASK_SUMMARY;
	return cli_flag(call, "json") ? TASK_JSON : TASK_TEXT;
}

static int report(struct call *call, struct err *e)
{
	const enum report_task task = task_of(call);
	const bool page_first = call->operand_count == 2 && is_page(call->operands[0]);
	const char *page = call->operand_count == 2 ? call->operands[!page_first] : NULL;
	scoped_report_input struct report_input input = { 0 };
	const bool as_json = cli_flag(call, "json") || cli_flag(call, "summary");
	bool wanted[CONDITIONS] = { 0 };
	enum status status = STATUS_OK;

	if (!!cli_flag(call, "html") + as_json + !!cli_flag(call, "jsonl") > 1)
		return err_usage(e,
				 "give only one of --json, --jsonl and --html; --summary is JSON");
	if (page && (!cli_flag(call, "html") || !is_page(page) || cli_flag(call, "output")))
		return err_usage(e, "unexpected argument '%s'; name an output file with --output",
				 page);
	if (read_conditions(call, wanted, e) < 0 ||
	    report_input_open(&input, call, call->operands[page_first], task, e) < 0 ||
	    ask_for_class(&input, cli_flag(call, "class"), e) < 0 ||
	    report_input_write(&input, OUTPUT_TEXT, page ? page : cli_flag(call, "output"), e) < 0)
		return -1;
	if (task == TASK_JSONL && cli_flag(call, "class"))
		log_line("only the gateway's lines of class %s are shown", cli_flag(call, "class"));
	if (task == TASK_JSONL && (input.result.outcome.timeline_cut ||
				   verdict_has(input.result.outcome.verdict, CODE_CUT)))
		log_line("the timeline is not whole; the report says what was cut");
	for (enum condition condition = 0; condition < CONDITIONS; condition++) {
		if (wanted[condition])
			status = status_worse(status, check(condition, &input));
	}
	return (int)status;
}

static int suggest(struct call *call, struct err *e)
{
	scoped_report_input struct report_input input = { 0 };

	if (report_input_open(&input, call, call->operands[0], TASK_POLICY, e) < 0 ||
	    report_input_write(&input, OUTPUT_TEXT, NULL, e) < 0)
		return -1;
	if (doubt_of(ON_GAPS, &input) || has_gaps(input.result.outcome.verdict) ||
	    verdict_has(input.result.outcome.verdict, CODE_HELD) ||
	    *json_get_text(input.inputs[INPUT_RUN].manifest, "filter"))
		return err_as(e, STATUS_LATER, "this policy may lack rules; see its notes");
	return STATUS_OK;
}

const struct verb verb_report = {
	.name = "report",
	.operands = "RUN [PAGE.html]",
	.operand_help =
		OPERANDS({ "RUN", "a bundle's path, NAME/RUN-ID, RUN-ID, or NAME for that guest's "
				  "latest run, live or sealed; or any tool's pcap or pcapng file, "
				  "plain, gzip or zstd; - reads one from standard input" },
			 { "PAGE.html", "with --html, the file to write, as with --output" }),
	.summary = "Say what a guest did",
	.details = "Exits 3 for a broken seal, and otherwise 0 whatever the verdict. With "
		   "--fail-on it exits 3 if that was found, and 4 if it cannot tell.",
	.flags = FLAGS({ FLAG_JSON }, { "jsonl", NULL, "print the timeline, as JSON Lines" },
		       { "summary", NULL, "print at most 16 KiB of JSON, for a workflow" },
		       { "html", NULL, "write one self-contained page" },
		       { "output", "FILE", "write there, not to standard output" },
		       { "all", NULL, "show every row and column" },
		       { "class", "read|write", "show only what names of that class saw" },
		       { "fail-on", "LIST", "any of blocked,new-host,gaps,findings" },
		       { FLAG_BASELINE }, { FLAG_IGNORE }, { FLAG_GUEST }, { FLAG_MAX_UNPACKED },
		       { FLAG_KEY }),
	.operand_count = { 1, 2 },
	.lenient = true,
	.run = report,
};

const struct verb verb_policy_suggest = {
	.name = "policy suggest",
	.operands = "RUN",
	.operand_help = OPERANDS({ "RUN", "a bundle or a capture file, as for report" }),
	.summary = "Print the narrowest policy that allows what a run did",
	.details = "It covers what the run was allowed to do. Blocked attempts become comments.",
	.flags = FLAGS({ FLAG_GUEST }, { FLAG_MAX_UNPACKED }, { FLAG_KEY }),
	.operand_count = { 1, 1 },
	.lenient = true,
	.run = suggest,
};
