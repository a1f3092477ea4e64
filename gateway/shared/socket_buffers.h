/*
 * A bound on the kernel's memory for a run's connections. Left alone, the kernel lets a busy
 * socket's buffers grow to many MiB each, and they stay full for as long as the guest does not
 * read.
 *
 * Every socket has a small share. The kernel grows a receive buffer only while we read, and only
 * our writes fill a send buffer, so the size is looked at then. Growth is paid from a pool, and a
 * buffer whose growth the pool cannot pay is fixed at what it has.
 */
#pragma once

#include "core/units.h"

struct buffer_budget {
	uint64_t connections; /* the most at once, each with two sockets */
	uint64_t lent;        /* of the pool */
};

enum buffer_side {
	BUFFER_RECEIVE,
	BUFFER_SEND,
	BUFFER_SIDES,
};

struct socket_buffer {
	uint64_t allowed;
	uint64_t borrowed; /* of that */
	uint64_t moved;    /* since its size was looked at */
	bool fixed;
};

/* A zeroed struct is under no bound. */
struct socket_buffers {
	struct buffer_budget *budget;
	uint64_t most; /* for one buffer */
	struct socket_buffer sides[BUFFER_SIDES];
};

/* For a connected socket. near says that its peer is the guest, for which a small buffer will do.
 */
must_check bool socket_buffers_init(struct socket_buffers *buffers, int fd,
				    struct buffer_budget *budget, bool near);

/* Call it after each read and write. These two return false, with errno set, if the bound failed.
 */
must_check bool socket_buffers_note(struct socket_buffers *buffers, int fd, enum buffer_side side,
				    size_t bytes);

void socket_buffers_release(struct socket_buffers *buffers);
