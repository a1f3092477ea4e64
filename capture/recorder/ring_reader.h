/* The recorder's side of a packet ring: blocks in, chunks of pcapng out. */
#pragma once

#include "capture/protocol.h"
#include "capture/recorder/queue.h"

struct ring_reader {
	uint8_t *map; /* NULL if there is no such NIC */
	uint32_t blocks;
	uint32_t index;
	uint32_t snaplen;
	struct nic_counters *nic;
	struct chunk *chunk;
	uint32_t owed; /* blocks still to read before a cut */
};

/* Maps the ring and goes on where the last recorder stopped. The socket may be closed after. */
must_check int ring_reader_open(struct ring_reader *reader, int socket,
				struct shared_counters *shared, uint32_t index, struct err *e);

enum ring_state {
	RING_EMPTY,
	RING_MORE,    /* stopped to give the others a turn */
	RING_BLOCKED, /* the queue is full; frames stay in the ring */
	RING_FULL,    /* the same, and they take three quarters of it */
};

enum ring_state ring_reader_drain(struct ring_reader *reader, struct queue *queue);

/* Sets owed to cover every frame that is in the ring now, also in the block still being filled. */
void ring_reader_mark(struct ring_reader *reader);
