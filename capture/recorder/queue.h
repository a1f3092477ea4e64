/* The hand-over from the thread that empties the rings to the one that may wait for the disk. */
#pragma once

#include <pthread.h>
#include <stddef.h>

#include "capture/protocol.h"
#include "capture/recorder/segment.h"

#define CHUNK_SIZE SEGMENT_APPEND_MAX
#define ALL_CHUNKS_MAX 128

enum chunk_kind {
	CHUNK_PACKETS, /* whole pcapng blocks */
	CHUNK_SERIAL,  /* struct serial_piece, then its bytes, and so on */
	CHUNK_COMMAND, /* no data: a command that must keep its place in the stream */
};

struct serial_piece {
	int64_t time;
	size_t len;
};

struct chunk {
	struct chunk *next;
	enum chunk_kind kind;
	enum command_type command;
	uint32_t index;
	bool urgent; /* when it was taken, the queue was half full */
	size_t len;
	uint8_t *data;
};

struct queue {
	pthread_mutex_t lock;
	pthread_cond_t filled;
	struct chunk *first;
	struct chunk *last;
	struct chunk *spare;
	bool woken;
	size_t in_use;
	size_t waiting[CHUNK_COMMAND][SPEC_NICS_MAX];
};

void queue_init(struct queue *queue);

/* An empty chunk, or NULL if the writer is too far behind. Consoles have an allowance on top. */
struct chunk *queue_borrow(struct queue *queue, enum chunk_kind kind, uint32_t index);

/* Hands *chunk to the writer and sets it to NULL. Does nothing if it is NULL. */
void queue_submit(struct queue *queue, struct chunk **chunk);

/* The same, unless this stream has a chunk waiting: a stalled disk must not use up the chunks. */
void queue_offer(struct queue *queue, struct chunk **chunk);

void queue_command(struct queue *queue, enum command_type command, uint32_t index);

/* Has the writer look at the in-line rings, which it reads itself. */
void queue_wake(struct queue *queue);

/* For the writer: the next chunk, or NULL at the steady deadline or when woken. 0 only looks. */
struct chunk *queue_take(struct queue *queue, int64_t deadline);
void queue_give_back(struct queue *queue, struct chunk *chunk);
