#include "agent/doctor/hook_script.h"

#include <errno.h>
#include <unistd.h>

#include "core/config/ini.h"
#include "core/mem.h"
#include "core/text.h"

struct calls {
	bool working;
	bool broken;
	bool commented;
	bool mentioned; /* outside a comment */
};

bool hook_script_mentions_us(const char *path)
{
	scoped_free char *text = ini_read(path, NULL, ERR_IGNORED);

	return text && strstr(text, OUR_NAME);
}

/* A bare name is looked for on a service's PATH, which need not be ours. */
static bool is_installed(const char *program)
{
	static const char *const folders[] = { "/usr/local/sbin", "/usr/local/bin", "/usr/sbin",
					       "/usr/bin" };
	bool found = *program == '/' && access(program, X_OK) == 0;

	for (size_t i = 0; *program != '/' && i < ARRAY_LEN(folders); i++) {
		scoped_free char *path = text_format("%s/%s", folders[i], program);

		found |= access(path, X_OK) == 0;
	}
	return found;
}

static void read_line(char *line, struct calls *calls)
{
	const char *program = "";
	bool in_comment = false;

	for (char *word; (word = strsep(&line, " \t\r\"'(),;&|"));) {
		const bool has_path = *program == '/' && text_ends(program, "/" OUR_NAME);
		const bool is_call =
			text_equal(word, "hook") && (has_path || text_equal(program, OUR_NAME));

		in_comment |= *word == '#';
		calls->mentioned |= !in_comment && strstr(word, OUR_NAME);
		calls->commented |= is_call && in_comment && has_path;
		if (is_call && !in_comment)
			*(is_installed(program) ? &calls->working : &calls->broken) = true;
		program = *word ? word + strspn(word, "#") : program;
	}
}

struct hook_script_verdict hook_script_examine(const char *path)
{
	struct err e;
	scoped_free char *text = ini_read(path, NULL, &e);
	struct calls calls = { 0 };

	if (!text && e.code != ENOENT)
		return (struct hook_script_verdict){ LEVEL_UNKNOWN, "cannot be read" };
	if (!text || access(path, X_OK) < 0)
		return (struct hook_script_verdict){ LEVEL_PROBLEM,
						     "is missing or not executable" };
	for (char *rest = text; rest;)
		read_line(strsep(&rest, "\n"), &calls);
	if (calls.broken)
		return (struct hook_script_verdict){ LEVEL_PROBLEM,
						     "calls a " OUR_NAME
						     " that is not installed there" };
	if (calls.commented)
		return (struct hook_script_verdict){ calls.working ? LEVEL_UNKNOWN : LEVEL_PROBLEM,
						     "has a call of " OUR_NAME " commented out" };
	if (calls.working)
		return (struct hook_script_verdict){ LEVEL_OK, "calls " OUR_NAME };
	if (calls.mentioned)
		return (struct hook_script_verdict){ LEVEL_UNKNOWN,
						     "has no plain call of '" OUR_NAME " hook'" };
	return (struct hook_script_verdict){ LEVEL_PROBLEM, "does not call " OUR_NAME };
}
