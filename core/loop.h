/* A minimal event loop over epoll. */
#pragma once

#include "core/err.h"

/* Must stay at its address while it is in a loop. */
struct watch {
	void (*ready)(void *context);
	void *context;
};

struct loop {
	int epoll;
};

must_check int loop_open(struct loop *loop, struct err *e);
void loop_close(struct loop *loop);

/* Calls the watch for as long as fd is readable or hung up. */
must_check int loop_add(const struct loop *loop, int fd, struct watch *watch, struct err *e);

/* Calls the watch once for each wake-up of fd. */
must_check int loop_add_edge(const struct loop *loop, int fd, struct watch *watch, struct err *e);

/* Calls the watch whenever a socket becomes readable or writable. False, with errno, if not. */
bool loop_add_duplex(const struct loop *loop, int fd, struct watch *watch);

/* Has such a socket's watch called once more, after the others, if it is readable or writable. */
void loop_call_again(const struct loop *loop, int fd, struct watch *watch);

/* Calls the watch for as long as fd can do what is wanted, in place of what was wanted before. */
void loop_want(const struct loop *loop, int fd, struct watch *watch, bool reads, bool writes);

/* Stops watching *fd and closes it. Closing alone is not enough while another process has it. */
void loop_drop(const struct loop *loop, int *fd);

/* Handles one event, or returns at the steady deadline. A handler may drop any watch. */
void loop_step(const struct loop *loop, int64_t deadline);
