#include "core/loop.h"

#include <errno.h>
#include <stddef.h>
#include <sys/epoll.h>

#include "core/clock.h"
#include "core/io.h"

#define DUPLEX (EPOLLIN | EPOLLOUT | EPOLLET)

int loop_open(struct loop *loop, struct err *e)
{
	loop->epoll = epoll_create1(EPOLL_CLOEXEC);
	return loop->epoll < 0 ? err_set(e, errno, "cannot create an event loop") : 0;
}

void loop_close(struct loop *loop)
{
	io_close(&loop->epoll);
}

static bool control(const struct loop *loop, int change, int fd, uint32_t events,
		    struct watch *watch)
{
	return epoll_ctl(loop->epoll, change, fd,
			 &(struct epoll_event){ .events = events, .data.ptr = watch }) == 0;
}

static int add(const struct loop *loop, int fd, uint32_t events, struct watch *watch, struct err *e)
{
	if (!control(loop, EPOLL_CTL_ADD, fd, events, watch))
		return err_set(e, errno, "cannot watch a descriptor");
	return 0;
}

int loop_add(const struct loop *loop, int fd, struct watch *watch, struct err *e)
{
	return add(loop, fd, EPOLLIN, watch, e);
}

int loop_add_edge(const struct loop *loop, int fd, struct watch *watch, struct err *e)
{
	return add(loop, fd, EPOLLIN | EPOLLET, watch, e);
}

bool loop_add_duplex(const struct loop *loop, int fd, struct watch *watch)
{
	return control(loop, EPOLL_CTL_ADD, fd, DUPLEX, watch);
}

void loop_call_again(const struct loop *loop, int fd, struct watch *watch)
{
	control(loop, EPOLL_CTL_MOD, fd, DUPLEX, watch);
}

void loop_want(const struct loop *loop, int fd, struct watch *watch, bool reads, bool writes)
{
	const uint32_t events = (reads ? EPOLLIN : 0U) | (writes ? EPOLLOUT : 0U);

	control(loop, EPOLL_CTL_DEL, fd, 0, NULL);
	if (events)
		control(loop, EPOLL_CTL_ADD, fd, events, watch);
}

void loop_drop(const struct loop *loop, int *fd)
{
	if (*fd >= 0)
		control(loop, EPOLL_CTL_DEL, *fd, 0, NULL);
	io_close(fd);
}

void loop_step(const struct loop *loop, int64_t deadline)
{
	struct epoll_event event;

	/* One at a time, so that no fetched event can point to a watch that has since gone. */
	if (epoll_wait(loop->epoll, &event, 1, clock_poll_timeout(deadline)) == 1) {
		const struct watch *watch = event.data.ptr;

		watch->ready(watch->context);
	}
}
