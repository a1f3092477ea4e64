#include "report/summary/job_summary.h"

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "evidence/job_facts.h"

#define LINES_SHOWN 20
#define LINE_SHOWN_MAX 300
#define LOG_READ_MAX (2 * MIB)

/* Cuts the text up. */
static json_t *last_lines(char *text)
{
	json_t *lines = json_build("[]");

	for (char *rest = text; rest;) {
		scoped_free char *line = text_escape(text_trim(strsep(&rest, "\n")));

		if (!*line)
			continue;
		if (json_array_size(lines) == LINES_SHOWN)
			json_array_remove(lines, 0);
		json_push(lines, json_build("s%", line, strnlen(line, LINE_SHOWN_MAX)));
	}
	return lines;
}

static json_t *end_of_log(const struct input_reader *input)
{
	scoped_fd int fd = input->open(input, BUNDLE_HYPERVISOR_LOG);
	size_t len = 0;
	scoped_free char *text = fd < 0 ? NULL : io_slurp(fd, LOG_READ_MAX, &len);

	for (char *at = text; text && (at = memchr(at, '\0', len - (size_t)(at - text)));)
		*at = '?';
	return last_lines(text);
}

json_t *job_summary_make(const struct report *r)
{
	json_t *sealed = json_object_get(r->input->manifest, "job");

	if (!json_is_object(sealed))
		return json_null();
	json_t *job = mem_must(json_copy(sealed));

	if (job_outcome_of(job) == JOB_REPORTED)
		return job;
	scoped_free char *trouble =
		r->input->live ? text_copy("the job has not ended yet") : job_describe_trouble(job);
	scoped_free char *console =
		text_copy(json_get_text(json_array_get(r->tables->consoles, 0), "tail"));

	json_merge(job, json_build("{so so so}", "trouble", json_text(trouble), "console_end",
				   last_lines(console), "log_end", end_of_log(r->input)));
	return job;
}
