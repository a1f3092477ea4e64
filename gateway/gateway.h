/* The gateway process: one for each run in controlled mode. protocol.h has what it is given. */
#pragma once

#include "core/err.h"

struct gateway;

/* Does all that needs the file system. Its descriptors start at first_fd. NULL on error. */
struct gateway *gateway_open(int first_fd, struct err *e);

/* Serves until its channel ends. Only exiting may follow. */
must_check int gateway_run(struct gateway *gateway, struct err *e);
