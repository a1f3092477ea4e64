/* The fuzz targets, which one program holds. $FUZZ_TARGET picks one. */
#pragma once

#include "core/cursor.h"

struct target_entry {
	const char *name; /* NULL ends a list */
	void (*run)(struct cursor input);
};

extern const struct target_entry decoder_targets[];
extern const struct target_entry gateway_targets[];

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

/* A file that holds the input. */
int fuzz_file(struct cursor input);
