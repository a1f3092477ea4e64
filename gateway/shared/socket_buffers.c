#include "gateway/shared/socket_buffers.h"

#include <sys/socket.h>

#include "core/amount.h"

/* With the pool, these leave 16 MiB of 128 for the last packet that a full buffer still takes. */
#define RECEIVE_SHARES (64 * MIB)
#define SEND_SHARES (16 * MIB)
#define POOL (32 * MIB)

#define RECEIVE_DEFAULT (128 * KIB) /* Linux's */
#define NEAR_MAX (384 * KIB)
#define FAR_MAX (6 * MIB)
#define LOOK_EVERY (16 * KIB)

static const int options[BUFFER_SIDES] = { SO_RCVBUF, SO_SNDBUF };

/* The kernel doubles what it is given, and reports that. */
static bool fix(struct socket_buffer *b, int fd, enum buffer_side side)
{
	b->fixed = true;
	return setsockopt(fd, SOL_SOCKET, options[side], &(int){ (int)(b->allowed / 2) },
			  sizeof(int)) == 0;
}

static bool look(struct socket_buffers *buffers, int fd, enum buffer_side side)
{
	struct socket_buffer *b = &buffers->sides[side];
	int size;

	b->moved = 0;
	if (getsockopt(fd, SOL_SOCKET, options[side], &size, &(socklen_t){ sizeof(size) }) < 0)
		return false;
	const uint64_t wanted = amount_minus(amount_min((uint64_t)size, buffers->most), b->allowed);
	const uint64_t granted = amount_min(wanted, POOL - buffers->budget->lent);

	buffers->budget->lent += granted;
	b->borrowed += granted;
	b->allowed += granted;
	return (uint64_t)size <= b->allowed || fix(b, fd, side);
}

bool socket_buffers_init(struct socket_buffers *buffers, int fd, struct buffer_budget *budget,
			 bool near)
{
	const uint64_t sockets = 2 * budget->connections;

	*buffers = (struct socket_buffers){ budget, near ? NEAR_MAX : FAR_MAX };
	buffers->sides[BUFFER_RECEIVE].allowed =
		amount_min(RECEIVE_SHARES / sockets, RECEIVE_DEFAULT);
	buffers->sides[BUFFER_SEND].allowed = amount_min(SEND_SHARES / sockets, RECEIVE_DEFAULT);
	/* The peer can fill this one before we have read a byte. */
	return look(buffers, fd, BUFFER_RECEIVE);
}

bool socket_buffers_note(struct socket_buffers *buffers, int fd, enum buffer_side side,
			 size_t bytes)
{
	struct socket_buffer *b = &buffers->sides[side];

	b->moved += bytes;
	return !buffers->budget || b->fixed || b->moved < LOOK_EVERY || look(buffers, fd, side);
}

void socket_buffers_release(struct socket_buffers *buffers)
{
	if (buffers->budget)
		buffers->budget->lent -= buffers->sides[BUFFER_RECEIVE].borrowed +
					 buffers->sides[BUFFER_SEND].borrowed;
	*buffers = (struct socket_buffers){ 0 };
}
