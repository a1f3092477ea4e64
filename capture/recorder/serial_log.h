/*
 * A console's two files: N.log has the raw bytes, and N.timing a line "OFFSET SECONDS.NANOSECONDS"
 * for each piece of them, saying when the host read the byte at that offset.
 */
#pragma once

#include "capture/recorder/queue.h"
#include "evidence/sink.h"

struct serial_log {
	struct sink log;
	struct sink timing;
};

/* How many console bytes a chunk holds. */
uint64_t serial_chunk_bytes(const struct chunk *chunk);

/*
 * Writes up to room of the chunk's bytes, and gives how many. The chunk's data is used up.
 * Returns -1 with errno set if either file could not be written.
 */
must_check int serial_log_append(struct serial_log *log, struct chunk *chunk, uint64_t room,
				 uint64_t *written);
