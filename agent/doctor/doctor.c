#include "agent/doctor/doctor.h"

#include <stdarg.h>
#include <stdio.h>

#include "core/json.h"

void doctor_say(struct doctor *d, enum level level, const char *check, const char *remedy,
		const char *fmt, ...)
{
	static const char *const names[] = { "ok", "note", "unknown", "problem" };
	char text[1024];
	va_list args;

	va_start(args, fmt);
	(void)vsnprintf(text, sizeof(text), fmt, args);
	va_end(args);
	json_push(d->findings, json_build("{ss ss so so so}", "level", names[level], "check", check,
					  "guest", json_text(d->guest), "text", json_text(text),
					  "remedy", json_text(level == LEVEL_OK ? NULL : remedy)));
	d->status = status_worse(d->status, level == LEVEL_PROBLEM   ? STATUS_FINDING
					    : level == LEVEL_UNKNOWN ? STATUS_LATER
								     : STATUS_OK);
}
