#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/cli.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/addendum.h"
#include "evidence/gaps.h"

void cli_warn_of_no_state(const struct call *call)
{
	scoped_free char *evidence = text_format("%s/evidence", call->spool.path);

	if (access(evidence, F_OK) < 0 && errno == ENOENT)
		log_line("no run was ever recorded in the state folder %s", call->spool.path);
}

void cli_print_json(const json_t *value)
{
	scoped_free char *text = json_pretty(value);

	printf("%s", text);
}

void cli_print_field(const char *text, int width)
{
	scoped_free char *shown = text_escape(text);

	printf("%-*s", width, shown);
}

void cli_print_gaps(const json_t *manifest, const char *prefix)
{
	json_each_item(json_object_get(manifest, "gaps"), i, gap) {
		scoped_free char *line = gaps_describe(gap);

		if (prefix)
			printf("%s%s\n", prefix, line);
		else
			log_line("gap: %s", line);
	}
}

void cli_print_addenda(const json_t *addenda, const char *prefix)
{
	json_each_item(addenda, i, addendum) {
		scoped_free char *line = addendum_format(addendum);

		printf("%s", prefix);
		cli_print_field(line, 0);
		putchar('\n');
	}
}

void cli_print_row(struct json_rows *rows, const json_t *row)
{
	scoped_free char *line = json_line(row);

	if (!rows->count++)
		printf("{\"%s\": [\n%s", rows->name, text_trim(line));
	else
		printf(",\n%s", text_trim(line));
}

void cli_end_rows(const struct call *call, const struct json_rows *rows)
{
	if (!cli_flag(call, "json"))
		return;
	if (!rows->count)
		printf("{\"%s\": [", rows->name);
	printf("\n]}\n");
}
