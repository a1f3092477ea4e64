#include "gateway/shared/tcp_conn.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include "core/amount.h"
#include "core/io.h"
#include "core/mem.h"

#define GATHERED_MAX (44L * 1448) /* whole segments, within the 64 KiB of one packet */

static void on_ready(void *context)
{
	struct tcp_conn *conn = context;

	conn->may_read = conn->may_write = true;
	conn->owner.ready(conn->owner.context);
}

static bool take(struct tcp_conn *conn, int fd, struct watch owner)
{
	*conn = (struct tcp_conn){
		.fd = fd, .watch = { on_ready, conn }, .owner = owner, .out = conn->out
	};
	return setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) == 0;
}

bool tcp_conn_open(struct tcp_conn *conn, const struct loop *loop, int fd, struct watch owner)
{
	return take(conn, fd, owner) && loop_add_duplex(loop, fd, &conn->watch);
}

bool tcp_conn_adopt(struct tcp_conn *conn, const struct loop *loop, int fd, struct watch owner)
{
	const bool taken = take(conn, fd, owner);

	loop_call_again(loop, fd, &conn->watch);
	conn->may_write = true;
	return taken;
}

void tcp_conn_close(struct tcp_conn *conn)
{
	SSL_free(conn->tls);
	io_close(&conn->fd);
	buffer_free(&conn->out);
	socket_buffers_release(&conn->buffers);
	*conn = (struct tcp_conn){ .fd = -1 };
}

/*
 * Each record would be a packet of its own, and a packet to the guest costs more than to encrypt
 * it. What goes to a server is not gathered, since it must count against a cap as it leaves.
 */
static BIO *gather_before(BIO *socket, bool is_read_too)
{
	BIO *gathered = mem_must(BIO_new(BIO_f_buffer()));

	if (BIO_set_write_buffer_size(gathered, GATHERED_MAX) <= 0 ||
	    (is_read_too && !BIO_up_ref(socket)))
		mem_must(NULL);
	return BIO_push(gathered, socket);
}

void tcp_conn_start_tls(struct tcp_conn *conn, SSL *tls, struct cursor early)
{
	BIO *socket = mem_must(BIO_new_socket(conn->fd, BIO_NOCLOSE));
	BIO *source = early.left ? mem_must(BIO_new(BIO_s_mem())) : socket;

	if (early.left && BIO_write(source, early.at, (int)early.left) <= 0)
		mem_must(NULL);
	SSL_set_bio(tls, source,
		    SSL_is_server(tls) ? gather_before(socket, source == socket) : socket);
	SSL_set_mode(tls, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
	SSL_set_read_ahead(tls, 1);
	conn->tls = tls;
}

/* Once the early bytes are used up, it reads from the socket. Returns whether that is now. */
static bool turn_to_socket(const struct tcp_conn *conn)
{
	BIO *socket = BIO_find_type(SSL_get_wbio(conn->tls), BIO_TYPE_SOCKET);

	if (SSL_get_rbio(conn->tls) == socket || BIO_pending(SSL_get_rbio(conn->tls)))
		return false;
	BIO_up_ref(socket);
	SSL_set0_rbio(conn->tls, socket);
	return true;
}

static bool must_wait(const struct tcp_conn *conn, int result)
{
	const int error = SSL_get_error(conn->tls, result);

	return error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE;
}

enum handshake tcp_conn_shake_hands(struct tcp_conn *conn)
{
	do {
		ERR_clear_error();
		const int result = SSL_do_handshake(conn->tls);

		if (result == 1)
			return HANDSHAKE_DONE;
		if (!must_wait(conn, result))
			return HANDSHAKE_FAILED;
	} while (turn_to_socket(conn));
	return HANDSHAKE_WAITS;
}

static void note_tls_end(struct tcp_conn *conn)
{
	const int cause = errno;
	const int error = SSL_get_error(conn->tls, 0);

	conn->tls_over = true;
	conn->no_close_notify =
		ERR_GET_REASON(ERR_peek_error()) == SSL_R_UNEXPECTED_EOF_WHILE_READING;
	if (error != SSL_ERROR_ZERO_RETURN && !conn->no_close_notify)
		conn->tls_error = error == SSL_ERROR_SYSCALL && cause ? cause : EPROTO;
}

/* As recv does, but for as many records as there are. */
static ssize_t receive_tls(struct tcp_conn *conn, uint8_t *data, size_t size)
{
	size_t len = 0;

	ERR_clear_error();
	while (len < size && conn->may_read && !conn->tls_over) {
		size_t got = 0;

		if (SSL_read_ex(conn->tls, data + len, size - len, &got))
			len += got;
		else if (!must_wait(conn, 0))
			note_tls_end(conn);
		else if (!turn_to_socket(conn))
			conn->may_read = false;
	}
	errno = conn->tls_over ? conn->tls_error : EAGAIN;
	return len || !errno ? (ssize_t)len : -1;
}

size_t tcp_conn_read(struct tcp_conn *conn, void *data, size_t size)
{
	if (!conn->may_read || conn->ended)
		return 0;
	const ssize_t len =
		conn->tls ? receive_tls(conn, data, size) : recv(conn->fd, data, size, 0);

	if (len > 0) {
		if (!socket_buffers_note(&conn->buffers, conn->fd, BUFFER_RECEIVE, (size_t)len))
			conn->broken = true;
		return (size_t)len;
	}
	conn->may_read = false;
	conn->ended = len == 0 || errno != EAGAIN;
	if (len < 0 && conn->ended)
		conn->broken = true;
	return 0;
}

/* Bytes count as sent only once none of them waits to be gathered. */
static ssize_t send_tls(struct tcp_conn *conn, const char *data, size_t size)
{
	BIO *sink = SSL_get_wbio(conn->tls);
	size_t len = conn->encrypted;

	ERR_clear_error();
	for (size_t written;
	     len < size && SSL_write_ex(conn->tls, data + len, size - len, &written);)
		len += written;
	conn->encrypted = len;
	if (!len) {
		errno = must_wait(conn, 0) ? EAGAIN : EPIPE;
		return -1;
	}
	if (BIO_flush(sink) <= 0) {
		errno = BIO_should_retry(sink) ? EAGAIN : EPIPE;
		return -1;
	}
	conn->encrypted = 0;
	return (ssize_t)len;
}

size_t tcp_conn_flush(struct tcp_conn *conn, uint64_t most)
{
	const size_t len = amount_min(tcp_conn_unsent(conn), most);

	if (!len || !conn->may_write || conn->broken)
		return 0;
	/* Before the bytes go in, since the buffer may have grown while it was empty. */
	if (!socket_buffers_note(&conn->buffers, conn->fd, BUFFER_SEND, len)) {
		conn->broken = true;
		return 0;
	}
	const char *data = conn->out.data + conn->sent;
	const ssize_t sent =
		conn->tls ? send_tls(conn, data, len) : send(conn->fd, data, len, MSG_NOSIGNAL);

	if (sent < 0) {
		conn->may_write = false;
		if (errno != EAGAIN)
			conn->broken = true;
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
		conn->broken = true;
	conn->abrupt = abrupt;
}

/* Returns false while the socket has no room for it. */
static bool send_close_notify(const struct tcp_conn *conn)
{
	if (!conn->tls || conn->no_close_notify || !SSL_is_init_finished(conn->tls))
		return true;
	ERR_clear_error();
	const int result = SSL_shutdown(conn->tls);
	BIO *sink = SSL_get_wbio(conn->tls);

	if (result < 0 && SSL_get_error(conn->tls, result) == SSL_ERROR_WANT_WRITE)
		return false;
	return BIO_flush(sink) > 0 || !BIO_should_retry(sink);
}

void tcp_conn_shut(struct tcp_conn *conn)
{
	if (!conn->shut && !send_close_notify(conn))
		return;
	tcp_conn_set_abrupt(conn, false);
	if (!conn->shut && shutdown(conn->fd, SHUT_WR) < 0)
		conn->broken = true;
	conn->shut = true;
}
