/* Whether a hook script would call this program. It is read, and never run. */
#pragma once

#include "agent/doctor/doctor.h"

#define OUR_NAME "tapwitness"

struct hook_script_verdict {
	enum level level;
	const char *why; /* follows the script's name in a sentence */
};

/* True even if the call is broken, or only in a comment. */
bool hook_script_mentions_us(const char *path);

struct hook_script_verdict hook_script_examine(const char *path);
