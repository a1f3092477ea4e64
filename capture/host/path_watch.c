#include "capture/host/path_watch.h"

#include <sys/inotify.h>
#include <unistd.h>

#include "core/io.h"
#include "core/mem.h"
#include "core/text.h"

int path_watch_open(void)
{
	return inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
}

int path_watch_add(int watcher, const char *path)
{
	scoped_free char *folder = io_parent(path);

	for (;;) {
		const int watch = inotify_add_watch(watcher, folder,
						    IN_CREATE | IN_MOVED_TO | IN_DELETE_SELF |
							    IN_MOVE_SELF | IN_ONLYDIR);
		char *slash = strrchr(folder, '/');

		if (watch >= 0 || !slash || text_equal(folder, "/"))
			return watch;
		slash[slash == folder] = '\0';
	}
}

void path_watch_read(int watcher, void (*appeared)(void *context, int watch, const char *name),
		     void *context)
{
	_Alignas(struct inotify_event) char events[16384];
	const ssize_t len = read(watcher, events, sizeof(events));

	for (ssize_t at = 0; at < len;) {
		const struct inotify_event *event = (const void *)(events + at);

		appeared(context, event->len ? event->wd : -1, event->len ? event->name : NULL);
		at += (ssize_t)(sizeof(*event) + event->len);
	}
}
