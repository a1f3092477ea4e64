#include "capture/recorder/console_view.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "capture/protocol.h"
#include "core/io.h"
#include "core/process/message.h"

#define BACKLOG 2048

void view_feed(struct view *view, const uint8_t *bytes, size_t len)
{
	while (len) {
		const size_t at = view->total % VIEW_HISTORY;
		const size_t part = len < VIEW_HISTORY - at ? len : VIEW_HISTORY - at;

		memcpy(view->history + at, bytes, part);
		view->total += part;
		bytes += part;
		len -= part;
	}
}

/* Sends one message, which may be empty. Returns -1 with errno set. */
static int send_next(const struct view *view, struct viewer *viewer)
{
	const uint64_t oldest = view->total > VIEW_HISTORY ? view->total - VIEW_HISTORY : 0;
	const uint64_t from = viewer->shown > oldest ? viewer->shown : oldest;
	struct view_message message;
	size_t len = 0;

	message.skipped = from - viewer->shown;
	for (; len < sizeof(message.bytes) && from + len < view->total; len++)
		message.bytes[len] = view->history[(from + len) % VIEW_HISTORY];
	if (message_send(viewer->fd, &message, offsetof(struct view_message, bytes) + len, -1) < 0)
		return -1;
	viewer->shown = from + len;
	return 0;
}

static void leave(struct view *view, size_t index)
{
	close(view->viewers[index].fd);
	view->viewers[index] = view->viewers[--view->count];
}

void view_join(struct view *view, int fd, bool backlog)
{
	const uint64_t earlier = view->total < BACKLOG ? view->total : BACKLOG;

	/* On a silent console, only a try shows who has left. */
	for (size_t i = view->count; i-- > 0;) {
		if (send_next(view, &view->viewers[i]) < 0 && errno != EAGAIN)
			leave(view, i);
	}
	if (view->count < VIEWERS_MAX)
		view->viewers[view->count++] =
			(struct viewer){ .fd = io_take(&fd),
					 .shown = view->total - (backlog ? earlier : 0) };
	io_close(&fd);
}

bool view_pump(struct view *view)
{
	bool behind = false;

	for (size_t i = view->count; i-- > 0;) {
		struct viewer *viewer = &view->viewers[i];
		int result = 0;

		while (viewer->shown < view->total && result == 0)
			result = send_next(view, viewer);
		if (result < 0 && errno == EAGAIN)
			behind = true;
		else if (result < 0)
			leave(view, i);
	}
	return behind;
}
