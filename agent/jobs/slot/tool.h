/* Running a hypervisor's own tool for a job, with no shell. */
#pragma once

#include "agent/jobs/slot/slot.h"
#include "core/clock.h"

#define TOOL_TIMEOUT (5 * MINUTE)
#define ARGV(...) ((const char *const[]){ __VA_ARGS__, NULL })

/*
 * Fails unless it exits 0 in time. Its command line and its messages go to the slot's log. output,
 * if it is not NULL, gets its standard output, which the caller frees.
 *
 * A tool that is cut off can leave a VM locked or half started. So it outlives a job that is
 * killed, and nobody can take the slot until it has ended.
 */
must_check int tool_run(const struct slot *slot, const char *const *argv, int64_t timeout,
			char **output, struct err *e);

/* Finds argv[0], and writes the command line to the log. NULL with e set. The caller frees it. */
char *tool_announce(const struct slot *slot, const char *const *argv, struct err *e);

/* In a child: has a program start with default signals and these two outputs. Never returns. */
__attribute__((noreturn)) void tool_exec(const char *program, const char *const *argv, int out,
					 int errors);

/* Says how a program failed, with the last that it wrote to the log. Returns -1. */
int tool_explain(const struct slot *slot, const char *name, int wait_status, struct err *e);
