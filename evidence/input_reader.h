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
	json_t *addenda; /* as verify.h has them */
};

/* Whether the run began in an earlier bundle. False for NULL. */
static inline bool manifest_follows_rollover(const json_t *manifest)
{
	return json_is_object(json_object_get(manifest, "previous"));
}
