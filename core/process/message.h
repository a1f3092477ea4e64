/* Whole messages over a SOCK_SEQPACKET socket, each with at most one descriptor. */
#pragma once

#include <sys/types.h>

#include "core/err.h"

/* fd is -1 for none, and stays the caller's. Returns -1 with errno set; never raises SIGPIPE. */
must_check int message_send(int socket, const void *data, size_t len, int fd);

/*
 * Returns the length, 0 at the end, or -1 with errno set; a message longer than size is EMSGSIZE.
 * *fd becomes the descriptor that came along, or -1. With a NULL fd, any that came is closed.
 */
must_check ssize_t message_receive(int socket, void *data, size_t size, int *fd);
