/* The recorder's side of an in-line ring: records in, pcapng out, and room given back later. */
#pragma once

#include "capture/protocol.h"
#include "capture/recorder/queue.h"

struct inline_reader {
	struct inline_state *state; /* NULL if the NIC is recorded passively */
	_Atomic uint64_t *consumer;
	const _Atomic uint64_t *producer;
	const uint8_t *data;
	uint64_t size;
	uint32_t snaplen;
	struct nic_counters *nic;
	struct ring_mark released;
	/* Of the last read. */
	struct ring_mark read;
	uint64_t foreign;
};

/* The state comes first. Either descriptor may be closed after. */
must_check int inline_reader_map_state(struct inline_reader *reader, int fd, struct err *e);

/* Goes on after the last frame that an earlier recorder wrote, whether or not it released that. */
must_check int inline_reader_open(struct inline_reader *reader, int ring,
				  struct shared_counters *shared, uint32_t index, struct err *e);

/* Fills a chunk with the oldest frames that are not released. Returns whether there are more. */
bool inline_reader_read(struct inline_reader *reader, struct chunk *chunk);

/* Gives the room back of the frames that take the first len bytes of the last read. */
void inline_reader_release(struct inline_reader *reader, size_t len);

/* What the program has admitted so far, and how much of that is not released. */
uint64_t inline_reader_admitted(const struct inline_reader *reader);
uint64_t inline_reader_pending(const struct inline_reader *reader);

/* Every frame that passes after one of these is in what inline_reader_admitted then gives. */
void inline_reader_limit(const struct inline_reader *reader, uint64_t limit);
void inline_reader_close_ring(const struct inline_reader *reader);

/* Has the program wake the recorder after about so many bytes, a power of two. */
void inline_reader_wake_after(const struct inline_reader *reader, uint64_t bytes);

/* The size of the last frame that found no room, or 0. With forget, it is not told again. */
uint32_t inline_reader_refused(const struct inline_reader *reader, bool forget);
