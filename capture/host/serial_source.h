/* Opening whatever a hypervisor offers as a console. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "capture/protocol.h"

/* What stands at a path right now. */
struct source {
	enum source_kind kind;
	dev_t device;
	ino_t inode;
	int64_t born; /* wall time; for a socket or pty only */
	bool linked;  /* the path is a symbolic link */
};

/*
 * Returns a handle for source_open, or -1. The error's code is ENOENT if nothing is there yet, and
 * its status is STATUS_USAGE if the thing cannot be a console.
 */
must_check int source_find(const char *path, struct source *source, struct err *e);

/* Returns a non-blocking descriptor, or -1. A pty is made raw. */
must_check int source_open(int handle, const struct source *source, struct err *e);

bool source_same(const struct source *a, const struct source *b);
const char *source_kind_name(enum source_kind kind);

/*
 * Whether a connection still waits in the server's backlog. QEMU serves one client, and lets the
 * others connect and hear nothing. False if the kernel will not say.
 */
bool source_is_queued(int socket);

/* Whether the server has accepted any client. False if the kernel will not say. */
bool source_is_serving(const struct source *source);
