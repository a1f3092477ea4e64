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

typedef void input_visitor(void *context, json_t *line);

/*
 * Calls visit for each object in a file of JSON Lines. Returns the number of other lines, or -1.
 * In a sealed bundle an unfinished last line is one of those, or sets torn if that is not NULL.
 */
must_check int input_each_line(const struct input_reader *input, const char *file,
			       input_visitor *visit, void *context, bool *torn, struct err *e);
