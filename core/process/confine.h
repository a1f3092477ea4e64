/*
 * The child's side of child.h. Every child goes through the same stages, and ends if one fails:
 *
 * 1. It becomes a user of its own (helper_user.h) in the group of the user tapwitness, or of nobody
 *    if there is none, with no other groups and no capabilities, for good. An ordinary user stays
 *    who they are. Open descriptors still work.
 * 2. Its program prepares whatever the filter will forbid, such as threads.
 * 3. All its threads are held to the program's system calls, and those for memory, time and
 *    exiting. Opening a file fails; any other call kills the process.
 * 4. The program runs.
 */
#pragma once

#include <limits.h>

#include "core/err.h"

/* Among calls: socket(), for TCP and UDP alone; and the end of the list. */
#define CONFINE_INTERNET_SOCKETS INT_MAX
#define CONFINE_END INT_MIN

struct confined_program {
	const char *verb;
	const char *name; /* in a process list */
	/* When its parent dies, or 0. SIGCONT lets one that is stopped see that, and let go. */
	int orphan_signal;
	int (*prepare)(struct err *e); /* may be NULL */
	const int *calls;              /* SCMP_SYS numbers */
	int (*run)(struct err *e);
	/* A run of descriptors that it can never close, and whose numbers it does not keep. */
	int first_pinned;
	int pinned_count;
};

__attribute__((noreturn)) void confine_and_run(const struct confined_program *program);

/* The first stage alone, but as the user tapwitness or nobody. After an error, end the process. */
must_check int confine_drop_privileges(struct err *e);

/* Names the first capability that this process lacks for a run, with a policy or without. */
must_check int confine_check_capabilities(bool contained, struct err *e);
