/* A file of an input as a stream, unpacked if it is gzip or zstd. */
#pragma once

#include <stdio.h>

#include "core/units.h"
#include "evidence/input_reader.h"

/* Against bombs: a file may unpack to this much, and so many times its own size. */
#define UNPACK_FREE (256 * MIB)
#define UNPACK_RATIO 200

enum unpacking {
	UNPACK_NEVER,
	UNPACK_ANY,
	UNPACK_SEGMENT, /* one zstd frame, whose end a live recorder keeps overwriting */
};

struct unpack *unpack_open(const struct input_reader *input, const char *file, enum unpacking how,
			   struct err *e);
FILE *unpack_stream(const struct unpack *unpack);

/* Why the stream ended early, or NULL. */
const char *unpack_trouble(const struct unpack *unpack);

/* For a library that closes the stream itself. */
void unpack_disown_stream(struct unpack *unpack);

void unpack_close(struct unpack **unpack);
#define scoped_unpack __attribute__((cleanup(unpack_close)))
