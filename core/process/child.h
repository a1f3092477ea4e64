/*
 * Unprivileged helper processes. Each is a fresh exec of this program under a hidden verb, so it
 * has none of the supervisor's memory (the signing key), environment or other descriptors.
 */
#pragma once

#include <stddef.h>
#include <sys/types.h>

#include "capture/protocol.h"
#include "core/err.h"

#define ROLE_RECORDER "__recorder"
#define ROLE_SALVAGE "__salvage"
#define ROLE_ANALYST "__report"
#define ROLE_GATEWAY "__gateway"
#define ROLE_FIRST_FD 3
#define ROLE_FDS_MAX 8

struct role {
	pid_t pid;    /* 0 if it is not running */
	int messages; /* its stderr */
};

/* The role finds fds at ROLE_FIRST_FD and up. guest only names it in a process list. */
must_check int role_spawn(struct role *role, const char *verb, const char *guest, const int *fds,
			  size_t count, struct err *e);

/* Once it has been reaped: puts how it ended, and its last words, into e. */
void role_ended(struct role *role, int wait_status, struct err *e);

/* Repairs a segment in a process of its own, and waits for that. */
must_check int role_salvage(int segment, const char *guest, struct file_summary *summary,
			    struct err *e);

/* If verb is a role's, becomes that role and never returns. */
void role_dispatch(const char *verb);
