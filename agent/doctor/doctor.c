#include "agent/doctor/doctor.h"

#include "core/json.h"

void doctor_say(struct doctor *d, enum level level, const char *check, const char *remedy,
		const char *fmt, ...)
{
	static const char *const names[] = { "ok", "note", "unknown", "problem" };
	static const enum status statuses[] = { STATUS_OK, STATUS_OK, STATUS_LATER,
						STATUS_FINDING };
	char text[1024];

	FORMAT_INTO(text, fmt);
	json_push(d->findings, json_build("{ss ss so so so}", "level", names[level], "check", check,
					  "guest", json_text(d->guest), "text", json_text(text),
					  "remedy", json_text(level == LEVEL_OK ? NULL : remedy)));
	d->status = status_worse(d->status, statuses[level]);
}
