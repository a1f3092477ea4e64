/*
 * The recorder's side of a console. It never stops reading, because a few hundred unread bytes
 * stall the guest: what cannot be queued is counted and dropped.
 */
#pragma once

#include "capture/protocol.h"
#include "capture/recorder/console_view.h"
#include "capture/recorder/file_follower.h"
#include "capture/recorder/queue.h"
#include "core/loop.h"

struct serial_reader {
	struct serial_counters *port; /* NULL if there is no such port */
	uint32_t index;
	const struct loop *loop;
	struct queue *queue;
	int messages;
	struct watch watch;
	enum source_kind kind;
	uint32_t generation;
	int stream; /* a socket, pty or FIFO */
	struct follower file;
	struct follower rotated; /* the file before, which its writer may not have left yet */
	struct chunk *chunk;
	size_t piece_at; /* where the chunk's last piece starts */
	struct view view;
};

void serial_reader_init(struct serial_reader *reader, struct shared_counters *shared,
			uint32_t index, const struct loop *loop, struct queue *queue, int messages);

/* Takes over fd. What the previous source still holds is read first. */
must_check int serial_reader_switch(struct serial_reader *reader,
				    const struct recorder_command *command, int fd, struct err *e);

/* Looks at a followed file. Returns whether there is one, which then needs frequent calls. */
bool serial_reader_poll(struct serial_reader *reader);

/* Reads all that is there now, before a cut. */
void serial_reader_flush(struct serial_reader *reader);
