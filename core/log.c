#include "core/log.h"

#include <stdint.h>
#include <stdio.h>
#include <syslog.h>

static char syslog_guest[80];

/* Messages quote file names and arguments, which must not drive the terminal or add lines. */
static void blank_controls(char *text)
{
	for (uint8_t *at = (uint8_t *)text; *at; at++) {
		if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] <= 0x9f)
			at[0] = at[1] = '?';
		else if (*at < ' ' || *at == 0x7f)
			*at = '?';
	}
}

static void emit(const char *prefix, const char *text)
{
	char line[1024];

	(void)snprintf(line, sizeof(line), "%s", text);
	blank_controls(line);
	if (syslog_guest[0])
		syslog(LOG_NOTICE, "%s: %s", syslog_guest, line);
	else
		(void)fprintf(stderr, "%s%s\n", prefix, line);
}

void log_line(const char *fmt, ...)
{
	char text[1024];

	FORMAT_INTO(text, fmt);
	emit("tapwitness: ", text);
}

enum status log_error(const struct err *e)
{
	emit(e->located ? "" : "tapwitness: ", e->text);
	return e->status;
}

void log_to_syslog(const char *guest)
{
	(void)snprintf(syslog_guest, sizeof(syslog_guest), "%s", guest);
	openlog("tapwitness", LOG_PID, LOG_DAEMON);
}
