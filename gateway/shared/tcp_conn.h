/* One non-blocking TCP socket, with what is still to be sent on it, and perhaps TLS. */
#pragma once

#include <openssl/types.h>

#include "core/buffer.h"
#include "core/cursor.h"
#include "core/loop.h"
#include "gateway/shared/socket_buffers.h"

struct tcp_conn {
	int fd; /* -1 while closed */
	struct watch watch;
	struct watch owner;
	bool may_read; /* until a call finds otherwise */
	bool may_write;
	bool ended;  /* nothing more will come */
	bool broken; /* nothing more can be sent */
	bool shut;   /* we have said that nothing more will be */
	bool abrupt;
	struct buffer out;
	size_t sent;      /* of out */
	size_t encrypted; /* after those, the ones that TLS has taken and the socket not yet */
	struct socket_buffers buffers;

	SSL *tls;             /* or NULL */
	bool tls_over;        /* it has ended or failed, which the next read will say */
	int tls_error;        /* an errno value, if it failed */
	bool no_close_notify; /* the peer ended without one; or, if set, we do */
};

/* Takes over fd, and calls owner whenever there may be news. False if it cannot be watched. */
bool tcp_conn_open(struct tcp_conn *conn, const struct loop *loop, int fd, struct watch owner);

/* The same for an fd that is in the loop already. It keeps out. */
bool tcp_conn_adopt(struct tcp_conn *conn, const struct loop *loop, int fd, struct watch owner);

/* Takes over tls. early is what was read from the socket of the handshake so far. */
void tcp_conn_start_tls(struct tcp_conn *conn, SSL *tls, struct cursor early);

enum handshake {
	HANDSHAKE_WAITS,
	HANDSHAKE_DONE,
	HANDSHAKE_FAILED, /* OpenSSL's queue says why, if it knows */
};

enum handshake tcp_conn_shake_hands(struct tcp_conn *conn);

/* Also drops what was not sent. */
void tcp_conn_close(struct tcp_conn *conn);

/* Returns how many bytes there were. */
size_t tcp_conn_read(struct tcp_conn *conn, void *data, size_t size);

/* Sends up to most bytes of out, and returns how many. */
size_t tcp_conn_flush(struct tcp_conn *conn, uint64_t most);

/* Says that nothing more will be sent. Call it again until shut is set. */
void tcp_conn_shut(struct tcp_conn *conn);

/* Whether closing it, or this process's death, resets the connection. tcp_conn_shut undoes it. */
void tcp_conn_set_abrupt(struct tcp_conn *conn, bool abrupt);

static inline size_t tcp_conn_unsent(const struct tcp_conn *conn)
{
	return conn->out.len - conn->sent;
}
