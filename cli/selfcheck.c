/* selfcheck plan and selfcheck confirm. */
#include <errno.h>
#include <stdio.h>

#include "agent/supervisor/client.h"
#include "cli/report_input.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "firewall/host_prefixes.h"
#include "firewall/policy/in_force.h"
#include "selfcheck/derive.h"
#include "selfcheck/kept_plan.h"
#include "selfcheck/signatures.h"

/* x86 takes 2048 bytes for its whole command line. */
#define KERNEL_TOKEN_MAX 1500

static char *describe(const struct derivation *d, const char *name, const char *token)
{
	struct buffer text = { 0 };

	buffer_format(&text,
		      "# A self-check of %s. Review it: the guest will send to each of these.\n",
		      name);
	for (size_t i = 0; i < d->notes.count; i++)
		buffer_format(&text, "# Note: %s.\n", d->notes.items[i]);
	for (size_t i = 0; i < d->plan.count; i++)
		buffer_format(&text, "%-6s = %-44s # %s\n",
			      d->plan.probes[i].open ? "open" : "closed", d->plan.probes[i].text,
			      d->reasons.items[i]);

	scoped_free char *rest = plan_format(
		&(struct plan){ .resolvers = d->plan.resolvers, .routers = d->plan.routers }, '\n');

	buffer_format(&text, "%s%s\n\n# The same as one token:\n# %s\n", rest, d->plan.nonce,
		      token);
	return buffer_take(&text);
}

static void print_json(const struct derivation *d, const char *token)
{
	scoped_json json_t *out =
		json_build("{ss ss s[] so s[]}", "nonce", d->plan.nonce, "token", token, "targets",
			   "notes", json_names(&d->notes), "signatures");

	for (size_t i = 0; i < d->plan.count; i++)
		json_push(json_object_get(out, "targets"),
			  json_build("{ss ss ss}", "expect",
				     d->plan.probes[i].open ? "open" : "closed", "target",
				     d->plan.probes[i].text, "reason", d->reasons.items[i]));
	plan_add_signatures(&d->plan, json_object_get(out, "signatures"));
	cli_print_json(out);
}

/* A live run's bundle takes it now, and later ones as they are opened. */
static int keep(const struct spool *spool, const char *name, bool live, const struct plan *plan,
		const char *text, struct err *e)
{
	if (kept_plan_store(spool, name, text, e) < 0)
		return -1;
	if (!live)
		return 0;

	scoped_free char *attachment = kept_plan_attachment_name(plan);
	scoped_fd int file = io_memory_file(text, strlen(text));

	if (file < 0)
		return err_set(e, errno, "cannot hand the plan to the run");

	scoped_json json_t *reply = client_ask(spool, name,
					       json_build("{ss ss ss}", "op", "attach", "name",
							  attachment, "kind", KEPT_PLAN_KIND),
					       file, NULL, CLIENT_TIMEOUT, e);

	return reply ? 0 : -1;
}

static int derive(struct call *call, const char *name, const json_t *run, struct derivation *d,
		  struct err *e)
{
	const bool enforced =
		!cli_flag(call, "policy") && json_is_object(json_object_get(run, "policy"));
	scoped_policy_source struct policy_source source = { 0 };
	scoped_policy struct policy policy = { 0 };
	scoped_prefixes struct prefixes host = { 0 };
	scoped_spec struct spec spec;

	if (cli_build_spec(call, name, &spec, e) < 0)
		return -1;
	if (!enforced && !spec.policy)
		return err_usage(e, "%s has no policy; give --policy FILE, or a guest that has one",
				 name);
	for (size_t i = 0; i < call->flag_count; i++) {
		if (text_equal(call->flags[i].name, "target") ||
		    text_equal(call->flags[i].name, "skip"))
			names_add(text_equal(call->flags[i].name, "skip")
					  ? &call->config.selfcheck.skips
					  : &call->config.selfcheck.targets,
				  call->flags[i].value);
	}
	if ((enforced ? in_force_read(&source, &call->spool, run, e)
		      : policy_source_read(&source, spec.policy, e)) < 0 ||
	    host_prefixes(&host, e) < 0 || policy_load(&policy, &source, &host, e) < 0)
		return -1;
	return derive_plan(d, &policy, &host, &call->config.selfcheck, e);
}

static int plan(struct call *call, struct err *e)
{
	const char *named = call->name;
	const char *name = named ? named : "guest";
	const bool may_run = named && name_is_valid(name);
	scoped_json json_t *run =
		may_run ? client_status(&call->spool, name, CLIENT_TIMEOUT, e) : NULL;
	scoped_derivation struct derivation d = { 0 };

	if (may_run && !run && e->code == ETIMEDOUT && !cli_flag(call, "policy"))
		return -1;
	if (derive(call, name, run, &d, e) < 0)
		return -1;

	scoped_free char *token = plan_format(&d.plan, ',');
	scoped_free char *text = describe(&d, name, token);

	if (named && keep(&call->spool, name, run, &d.plan, text, e) < 0)
		log_line("the plan is not kept, so give it to confirm with --plan: %s", e->text);
	if (cli_flag(call, "json"))
		print_json(&d, token);
	else
		printf("%s%s", cli_flag(call, "token") ? token : text,
		       cli_flag(call, "token") ? "\n" : "");
	for (size_t i = 0; cli_flag(call, "token") && i < d.notes.count; i++)
		log_line("%s", d.notes.items[i]);
	if (cli_flag(call, "token") && strlen(token) > KERNEL_TOKEN_MAX)
		log_line("at %zu bytes the token may not fit a kernel's command line",
			 strlen(token));
	return STATUS_OK;
}

static char *find_plan(const struct call *call, const struct report_input *input)
{
	const json_t *manifest = input->inputs[INPUT_RUN].manifest;
	const char *attached = kept_plan_find(manifest, &input->inputs[INPUT_RUN].files);
	const char *name = json_get_text(manifest, "name");

	if (cli_flag(call, "plan"))
		return text_copy(cli_flag(call, "plan"));
	if (attached)
		return text_format("%s/%s", input->path, attached);
	return kept_plan_path(&call->spool, name_is_valid(name) ? name : "-");
}

static int read_plan(const struct call *call, struct report_input *input, struct err *e)
{
	scoped_free char *source = find_plan(call, input);
	scoped_plan struct plan plan = { 0 };

	if (!input->inputs[INPUT_RUN].manifest)
		return err_usage(e, "only a bundle has the counters that confirm a self-check");
	if (plan_read(&plan, source, e) < 0)
		return e->code == ENOENT && !cli_flag(call, "plan")
			       ? err_as(e, STATUS_LATER,
					"no plan was made for this guest; see 'tapwitness "
					"selfcheck plan --help', or give --plan")
			       : -1;
	if (!plan.nonce[0])
		return err_usage(e, "the plan has no nonce, so its probes cannot be found");
	input->request.plan = plan_format(&plan, ',');
	return 0;
}

static int confirm(struct call *call, struct err *e)
{
	scoped_report_input struct report_input input = { 0 };

	if (report_input_open(&input, call, call->operands[0], TASK_CONFIRM, e) < 0 ||
	    read_plan(call, &input, e) < 0 || report_input_write(&input, OUTPUT_TEXT, NULL, e) < 0)
		return -1;
	return (int)input.result.outcome.confirmed;
}

const struct verb verb_selfcheck_plan = {
	.name = "selfcheck plan",
	.operands = "[NAME]",
	.operand_help = OPERANDS({ "NAME", "the guest whose live run or configuration applies" }),
	.summary = "Derive a self-check's targets from a guest's policy",
	.details = "Prints a plan for tapwitness-selfcheck, to review and hand to the guest, and "
		   "keeps it as NAME's latest, which is sealed with its runs. Takes the flags of "
		   "record. Sends nothing.",
	.flags = FLAGS({ "target", "TARGET", "also probe this, as in [selfcheck]; repeatable" },
		       { "skip", "TARGET", "leave this out; repeatable" },
		       { "token", NULL, "print only the plan as one token" }, { FLAG_JSON }),
	.guest_name = GUEST_NAME_OPTIONAL,
	.takes_settings = true,
	.run = plan,
};

const struct verb verb_selfcheck_confirm = {
	.name = "selfcheck confirm",
	.operands = "RUN",
	.operand_help = OPERANDS({ OPERAND_BUNDLE }),
	.summary = "Check a self-check against the capture and the counters",
	.details = "Finds each probe of the plan in the capture, and does not take the guest's "
		   "word. Exits 3 for a leak or a false claim, and 4 if it is inconclusive.",
	.flags = FLAGS(
		{ "plan", "FILE", "the plan or its token (the run's, or the guest's latest)" },
		{ FLAG_KEY }, { FLAG_JSON }),
	.operand_count = { 1, 1 },
	.lenient = true,
	.run = confirm,
};
