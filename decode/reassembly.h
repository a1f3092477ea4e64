/* Pieces of a byte stream, put in order: for TCP, QUIC and IP fragments. Bytes come out once. */
#pragma once

#include "core/cursor.h"
#include "core/err.h"

/* What may wait behind a hole. */
#define ASSEMBLY_PIECES_MAX 512
#define ASSEMBLY_BYTES_MAX ((size_t)512 * 1024)

struct assembly {
	uint64_t next; /* the offset of the first byte that has not come out */
	struct piece *waiting;
	size_t pieces;
	size_t bytes; /* of memory */
};

typedef void assembly_sink(void *context, struct cursor bytes);

/* Returns false, and takes nothing, if too much is waiting already. */
must_check bool assembly_add(struct assembly *assembly, uint64_t offset, struct cursor bytes,
			     assembly_sink *sink, void *context);

/* Gives up on the first hole, which must exist. */
void assembly_skip(struct assembly *assembly, assembly_sink *sink, void *context);

void assembly_free(struct assembly *assembly);
