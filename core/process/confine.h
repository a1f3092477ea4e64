/*
 * Confinement, in two stages. Between them a role sets up whatever its filter will forbid.
 * A caller that gets an error must end the process.
 */
#pragma once

#include <limits.h>
#include <stddef.h>

#include "core/err.h"

/* Names the first capability that this process lacks for a run, with a policy or without. */
must_check int confine_check_capabilities(bool contained, struct err *e);

/*
 * Stage one: become the user tapwitness, or nobody if there is none, with no groups and no
 * capabilities, for good. An ordinary user stays who they are. Open descriptors still work. Call
 * it before starting threads.
 */
must_check int confine_drop_privileges(struct err *e);

/* Among calls: socket(), for IPv4 and IPv6 alone. */
#define CONFINE_INTERNET_SOCKETS INT_MAX

/*
 * Stage two: allow all threads only the given system calls (SCMP_SYS numbers), and those for
 * memory, time and exiting. Opening a file fails; any other call kills the process.
 */
must_check int confine_filter(const int *calls, size_t count, struct err *e);
