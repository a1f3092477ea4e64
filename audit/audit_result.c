#include "audit/audit_result.h"

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"

static const char *const problem_names[] = { "removed", "replaced", "never_sealed", "unlisted",
					     "cut",     "forked",   "damaged",      "unchecked" };

void audit_result_init(struct audit_result *result)
{
	*result = (struct audit_result){ json_build("[]"), json_build("[]"), json_build("[]") };
}

void audit_result_free(struct audit_result *result)
{
	json_decref(result->problems);
	json_decref(result->unchecked);
	json_decref(result->ledgers);
	*result = (struct audit_result){ 0 };
}

static void add(struct audit_result *result, enum audit_problem problem, const char *ledger,
		const char *run, const char *text)
{
	json_push(problem == AUDIT_UNCHECKED ? result->unchecked : result->problems,
		  json_build("{ss ss? ss? so}", "problem", problem_names[problem], "run", run,
			     "ledger", *ledger ? ledger : NULL, "text", json_text(text)));
}

void audit_add_for_ledger(struct audit_result *result, enum audit_problem problem,
			  const char *ledger, const char *fmt, ...)
{
	char text[1024];

	FORMAT_INTO(text, fmt);
	add(result, problem, ledger, NULL, text);
}

void audit_add_for_run(struct audit_result *result, enum audit_problem problem, const char *ledger,
		       const struct item *run, const char *text)
{
	const struct item_text name = item_format(run);
	scoped_free char *sentence = text_format("%s %s", name.text, text);

	add(result, problem, ledger, name.text, sentence);
}

void audit_result_take(struct audit_result *result, struct audit_result *from)
{
	json_array_extend(result->problems, from->problems);
	json_array_extend(result->unchecked, from->unchecked);
	json_array_extend(result->ledgers, from->ledgers);
	audit_result_free(from);
	audit_result_init(from);
}
