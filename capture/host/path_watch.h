/* Learning at once that something appeared at a path, whose folders may not exist yet either. */
#pragma once

/* Returns -1 if the kernel has no inotify instance to spare; the caller must then poll. */
int path_watch_open(void);

/* Watches the deepest folder above path that exists. Returns that watch's number, or -1. */
int path_watch_add(int watcher, const char *path);

/*
 * Calls appeared with each new entry's name and its watch's number, or with NULL and -1 if events
 * were lost or a watched folder went away.
 */
void path_watch_read(int watcher, void (*appeared)(void *context, int watch, const char *name),
		     void *context);
