/* One non-blocking TCP socket, with what is still to be sent on it. */
#pragma once

#include "core/buffer.h"
#include "core/loop.h"

struct tcp_conn {
	int fd; /* -1 while closed */
	struct watch watch;
	struct watch owner;
	bool may_read; /* until a call finds otherwise */
	bool may_write;
	bool ended;  /* nothing more will come */
	bool broken; /* nothing more can be sent */
	bool shut;   /* we have said that nothing more will be */
	int error;   /* why it broke */
	bool abrupt;
	struct buffer out;
	size_t sent; /* of out */
};

/* Takes over fd, and calls owner whenever there may be news. False if it cannot be watched. */
bool tcp_conn_open(struct tcp_conn *conn, const struct loop *loop, int fd, struct watch owner);

/* Also drops what was not sent. */
void tcp_conn_close(struct tcp_conn *conn);

/* Returns how many bytes there were. */
size_t tcp_conn_read(struct tcp_conn *conn, void *data, size_t size);

/* Sends up to most bytes of out, and returns how many. */
size_t tcp_conn_flush(struct tcp_conn *conn, uint64_t most);
void tcp_conn_shut(struct tcp_conn *conn);

/* Whether closing it, or this process's death, resets the connection. tcp_conn_shut undoes it. */
void tcp_conn_set_abrupt(struct tcp_conn *conn, bool abrupt);

static inline size_t tcp_conn_unsent(const struct tcp_conn *conn)
{
	return conn->out.len - conn->sent;
}
