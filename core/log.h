/* Diagnostics: one line each, on stderr, or in the system log once a run has detached. */
#pragma once

#include "core/err.h"

void log_line(const char *fmt, ...) printf_like(1, 2);

/* Logs the error and returns the exit status that it asks for. */
enum status log_error(const struct err *e);

/* Sends all further lines to syslog, which is the journal where systemd runs. */
void log_to_syslog(const char *guest);
