/* The COMMAND of "record -- COMMAND": a child in a process group of its own. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "core/err.h"

struct command {
	char *const *argv; /* NULL if the run has none */
	pid_t group;       /* 0 once nothing of it needs ending */
	bool exited;
	int wait_status;
	int64_t kill_at; /* steady; 0 until it has been told to end */
	bool killed;
};

/* Its stdout goes to our stderr, which keeps stdout for the bundle's path. */
must_check int command_start(struct command *command, struct err *e);

/* Any child that was reaped; others than COMMAND are ignored. */
void command_reaped(struct command *command, pid_t pid, int wait_status);

/*
 * Sends its group SIGTERM on the first call, and SIGKILL once kill_after has passed. Returns
 * whether it is all gone; until then, call again.
 */
bool command_end(struct command *command, int64_t kill_after);

/* The manifest's entry: null, or the arguments and how it ended. */
json_t *command_describe(const struct command *command);
