/* What a report is made from: a bundle or a capture file, seen through a function that opens. */
#pragma once

#include <jansson.h>

#include "core/io.h"

struct input_reader {
	const json_t *manifest; /* NULL for a capture file, which is then the only one in files */
	bool live;
	struct names files;    /* sorted */
	uint64_t absent;       /* segments that only the store has */
	uint64_t unpack_limit; /* beyond what unpack.h allows anyway */
	int (*open)(const struct input_reader *input, const char *file); /* -1 and errno */
	void *context;
};
