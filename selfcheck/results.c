#include "selfcheck/results.h"

#include "core/json.h"
#include "core/text.h"
#include "selfcheck/plan.h"

json_t *results_begin(const char *nonce)
{
	return json_build("{ss ss s[] s[]}", "result", plan_result_name(STATUS_OK), "nonce", nonce,
			  "probes", "notes");
}

enum status results_status(const json_t *results)
{
	const char *result = json_get_text(results, "result");

	return text_equal(result, plan_result_name(STATUS_OK))        ? STATUS_OK
	       : text_equal(result, plan_result_name(STATUS_FINDING)) ? STATUS_FINDING
								      : STATUS_LATER;
}

static void worsen(json_t *results, enum status status)
{
	json_put(results, "result",
		 json_text(plan_result_name(status_worse(results_status(results), status))));
}

void results_add(json_t *results, const char *expect, const char *target, enum result_mark mark,
		 const char *detail, const char *next)
{
	static const char *const names[] = { "ok", "leak", "inconclusive", "not tried" };

	json_push(json_object_get(results, "probes"),
		  json_build("{ss ss ss so so}", "expect", expect, "target", target, "result",
			     names[mark], "detail", json_text(detail), "next", json_text(next)));
	worsen(results, mark == MARK_LEAK           ? STATUS_FINDING
			: mark == MARK_INCONCLUSIVE ? STATUS_LATER
						    : STATUS_OK);
}

void results_note(json_t *results, enum status status, char *text)
{
	json_push(json_object_get(results, "notes"), json_text(text));
	worsen(results, status);
	free(text);
}

void results_print(const json_t *results, FILE *out)
{
	const json_t *probes = json_object_get(results, "probes");
	size_t width = strlen("TARGET");

	json_each_item(probes, i, row)
		width = strlen(json_get_text(row, "target")) > width
				? strlen(json_get_text(row, "target"))
				: width;
	(void)fprintf(out, "EXPECT  %-*s  RESULT\n", (int)width, "TARGET");
	json_each_item(probes, i, row) {
		(void)fprintf(out, "%-6s  %-*s  %s: %s\n", json_get_text(row, "expect"), (int)width,
			      json_get_text(row, "target"), json_get_text(row, "result"),
			      json_get_text(row, "detail"));
		if (*json_get_text(row, "next"))
			(void)fprintf(out, "        next: %s\n", json_get_text(row, "next"));
	}
	json_each_item(json_object_get(results, "notes"), i, row)
		(void)fprintf(out, "note: %s\n", json_string_value(row));
}
