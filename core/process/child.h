/*
 * The one way to run a confined child: the recorder, the gateway, salvage and the decoder.
 *
 * A child is a fresh exec of this program under a hidden verb, so it has none of its parent's
 * memory (the signing key), environment or other descriptors. The parent never blocks on it. Its
 * messages and its exit arrive through the parent's loop, and a child that lets its deadline pass
 * is killed, which arrives as an exit like any other. confine.h is the child's side.
 */
#pragma once

#include <stddef.h>
#include <sys/queue.h>
#include <sys/types.h>

#include "core/loop.h"

/* The child finds its channels from CHILD_CHANNEL up, and what it is given from CHILD_FIRST_FD. */
#define CHILD_CHANNEL 3
#define CHILD_CHANNELS_MAX 2
#define CHILD_FIRST_FD (CHILD_CHANNEL + CHILD_CHANNELS_MAX)
#define CHILD_FDS_MAX 16
#define CHILD_MESSAGE_MAX ((size_t)64 * 1024)

/* One kind of child, as its parent sees it. */
struct child_kind {
	const char *verb;
	const char *title; /* for the log, as in "the recorder" */
	size_t channels;
	/* A NUL follows data, and len is 0 if it was unreadable. False gets the child killed. */
	bool (*on_message)(void *owner, const char *data, size_t len);
	/* Comes after its last message, and may start it again. May be NULL. */
	void (*on_exit)(void *owner);
};

struct child_channel {
	struct child *child;
	int fd;
	struct watch watch;
};

/* A zeroed struct is a child that does not run. One that does must stay at its address. */
struct child {
	pid_t pid;      /* 0 unless it runs */
	bool succeeded; /* once it has ended: with status 0, and without being killed */
	struct err end; /* and how, with its last words */

	const struct child_kind *kind;
	void *owner;
	const struct loop *loop;
	struct child_channel channels[CHILD_CHANNELS_MAX];
	int pidfd;
	int timer;
	int errors; /* its stderr */
	struct watch exit_watch;
	struct watch timer_watch;
	int64_t time_left;
	bool killed;
	LIST_ENTRY(child) running;
};

struct child_launch {
	const struct child_kind *kind;
	void *owner;
	const char *argument; /* only names it in a process list */
	const int *fds;       /* for -1 it gets /dev/null */
	size_t fd_count;
	int64_t timeout; /* its first deadline, as for child_expect */
	uid_t user;      /* from helper_user_draw, or 0 to let it draw its own */
};

/* SIGCHLD must not be ignored. It is left alone, since resetting it drops one that is pending. */
must_check int child_start(struct child *child, const struct loop *loop,
			   const struct child_launch *launch, struct err *e);

/* For a caller with nothing else to do: starts it in a loop of its own, and returns at its end. */
must_check int child_run(struct child *child, const struct child_launch *launch, struct err *e);

/* Moves the deadline to that long from now, in whole seconds. NEVER lifts it. */
void child_expect(struct child *child, int64_t timeout);

/* fd is -1 for none. A child that cannot take the message at once is killed. */
void child_send(struct child *child, size_t channel, const void *data, size_t len, int fd);

/* Ends the first channel, which asks it to leave. */
void child_hang_up(struct child *child);
void child_kill(struct child *child);

/* Handles the messages that are waiting now. */
void child_read_messages(struct child *child);

/* When the loop has run for the last time: kills it, and calls the owner no more. */
void child_close(struct child *child);

/* waitpid(-1, WNOHANG) for a parent with other children too. Confined ones are handled here. */
pid_t child_reap_other(int *wait_status);

/* Zeroed memory that a child can map from *fd, but not cut short. NULL with errno set. */
void *child_share_memory(const char *name, size_t size, int *fd);
