/* The recorder: the one process that touches a guest's bytes while it runs. */
#pragma once

#include "capture/protocol.h"

struct recorder;

/*
 * Starts the writer thread and does all else that a seccomp filter will forbid. commands and files
 * are the two threads' channels to the supervisor. There is one recorder in a process.
 */
struct recorder *recorder_open(int shared, int commands, int files, struct err *e);

/* Records until COMMAND_FINISH, or until the supervisor is gone. Either way it drains first. */
must_check int recorder_run(struct recorder *recorder, struct err *e);
