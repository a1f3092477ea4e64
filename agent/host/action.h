/* The operator's on_deadline and on_sealed commands. */
#pragma once

#include "core/io.h"

/* A program's path, by PATH and then the usual folders, or NULL. The caller frees it. */
char *action_find_program(const char *name);

/* Whether the command's program can be found. command may be NULL. Errors have STATUS_USAGE. */
must_check int action_check(const char *setting, const char *command, struct err *e);

/*
 * Starts the command, with "{name}" replaced and with last, unless NULL, as a last argument. It is
 * not waited for, since it may call a hook that waits for this run; how it ends goes to the log.
 */
void action_start(const char *setting, const char *command, const char *name, const char *last);

/*
 * Starts a program in a session of its own, with none of this process's descriptors, and does not
 * wait. A failure goes to the system log, under the guest's name and what.
 */
void action_detach(const char *what, const struct names *argv, const char *name);

/* Runs a program with no input or output, and returns its wait status, or -1 with errno set. */
must_check int action_run(const struct names *argv);
