#include "gateway/shared/tcp_conn.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "core/io.h"

static void on_ready(void *context)
{
	struct tcp_conn *conn = context;

	conn->may_read = conn->may_write = true;
	conn->owner.ready(conn->owner.context);
}

bool tcp_conn_open(struct tcp_conn *conn, const struct loop *loop, int fd, struct watch owner)
{
	*conn = (struct tcp_conn){
		.fd = fd, .watch = { on_ready, conn }, .owner = owner, .out = conn->out
	};
	return setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) == 0 &&
	       loop_add_duplex(loop, fd, &conn->watch);
}

void tcp_conn_close(struct tcp_conn *conn)
{
	io_close(&conn->fd);
	buffer_free(&conn->out);
	*conn = (struct tcp_conn){ .fd = -1 };
}

static void note_error(struct tcp_conn *conn)
{
	conn->broken = true;
	conn->error = errno;
}

size_t tcp_conn_read(struct tcp_conn *conn, void *data, size_t size)
{
	if (!conn->may_read || conn->ended)
		return 0;
	const ssize_t len = recv(conn->fd, data, size, 0);

	if (len > 0)
		return (size_t)len;
	conn->may_read = false;
	conn->ended = len == 0 || errno != EAGAIN;
	if (len < 0 && conn->ended)
		note_error(conn);
	return 0;
}

size_t tcp_conn_flush(struct tcp_conn *conn, uint64_t most)
{
	const size_t len = tcp_conn_unsent(conn) < most ? tcp_conn_unsent(conn) : (size_t)most;

	if (!len || !conn->may_write || conn->broken)
		return 0;
	const ssize_t sent = send(conn->fd, conn->out.data + conn->sent, len, MSG_NOSIGNAL);

	if (sent < 0) {
		conn->may_write = false;
		if (errno != EAGAIN)
			note_error(conn);
		return 0;
	}
	conn->sent += (size_t)sent;
	if (!tcp_conn_unsent(conn)) {
		buffer_clear(&conn->out);
		conn->sent = 0;
	}
	return (size_t)sent;
}

void tcp_conn_set_abrupt(struct tcp_conn *conn, bool abrupt)
{
	const struct linger linger = { abrupt, 0 };

	if (abrupt != conn->abrupt &&
	    setsockopt(conn->fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger)) < 0)
		note_error(conn);
	conn->abrupt = abrupt;
}

void tcp_conn_shut(struct tcp_conn *conn)
{
	tcp_conn_set_abrupt(conn, false);
	if (!conn->shut && shutdown(conn->fd, SHUT_WR) < 0)
		note_error(conn);
	conn->shut = true;
}
