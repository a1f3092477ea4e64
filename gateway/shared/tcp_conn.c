#include "gateway/shared/tcp_conn.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "core/io.h"

static void on_news(void *context)
{
	struct line *line = context;

	line->may_read = line->may_write = true;
	line->owner.ready(line->owner.context);
}

bool line_open(struct line *line, const struct loop *loop, int fd, struct watch owner)
{
	*line = (struct line){
		.fd = fd, .watch = { on_news, line }, .owner = owner, .out = line->out
	};
	return setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) == 0 &&
	       loop_add_duplex(loop, fd, &line->watch);
}

void line_close(struct line *line)
{
	io_close(&line->fd);
	buffer_free(&line->out);
	*line = (struct line){ .fd = -1 };
}

static void note_error(struct line *line)
{
	line->broken = true;
	line->error = errno;
}

size_t line_read(struct line *line, void *data, size_t size)
{
	if (!line->may_read || line->ended)
		return 0;
	const ssize_t len = recv(line->fd, data, size, 0);

	if (len > 0)
		return (size_t)len;
	line->may_read = false;
	line->ended = len == 0 || errno != EAGAIN;
	if (len < 0 && line->ended)
		note_error(line);
	return 0;
}

size_t line_flush(struct line *line, uint64_t most)
{
	const size_t len = line_unsent(line) < most ? line_unsent(line) : (size_t)most;

	if (!len || !line->may_write || line->broken)
		return 0;
	const ssize_t sent = send(line->fd, line->out.data + line->sent, len, MSG_NOSIGNAL);

	if (sent < 0) {
		line->may_write = false;
		if (errno != EAGAIN)
			note_error(line);
		return 0;
	}
	line->sent += (size_t)sent;
	if (!line_unsent(line)) {
		buffer_clear(&line->out);
		line->sent = 0;
	}
	return (size_t)sent;
}

void line_set_abrupt(struct line *line, bool abrupt)
{
	const struct linger linger = { abrupt, 0 };

	if (abrupt != line->abrupt &&
	    setsockopt(line->fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger)) < 0)
		note_error(line);
	line->abrupt = abrupt;
}

void line_shut(struct line *line)
{
	line_set_abrupt(line, false);
	if (!line->shut && shutdown(line->fd, SHUT_WR) < 0)
		note_error(line);
	line->shut = true;
}
