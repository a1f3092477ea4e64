/* The fuzz targets, which one program holds. $FUZZ_TARGET picks one. */
#pragma once

#include <stdlib.h>

#include "core/cursor.h"

struct target_entry {
	const char *name; /* NULL ends a list */
	void (*run)(struct cursor input);
};

extern const struct target_entry decoder_targets[];
extern const struct target_entry gateway_targets[];
extern const struct target_entry relay_targets[];
extern const struct target_entry service_targets[];
extern const struct target_entry settings_targets[];
extern const struct target_entry storage_targets[];
extern const struct target_entry supervisor_targets[];
extern const struct target_entry job_targets[];
extern const struct target_entry record_targets[];

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

/* A file that holds the input. */
int fuzz_file(struct cursor input);

/* A terminated copy. The caller frees it. */
char *fuzz_text(struct cursor input);

/* Takes a length in two bytes, and as much of that as there is. */
struct cursor fuzz_take_part(struct cursor *input);

/*
 * Such a part as a child's message, which a NUL follows. *len is the size that is right. A part is
 * filled up to that with zeroes, unless it is longer or empty. The caller frees it.
 */
char *fuzz_take_message(struct cursor *input, size_t *len);

/* A scratch folder, which goes when the program exits. */
const char *fuzz_folder(void);

/* Writes a file below that folder, and returns its path, which the caller frees. */
char *fuzz_put(const char *name, struct cursor input);

/* Removes a folder with all that it holds. */
void fuzz_remove(const char *path);

static inline void must(bool holds)
{
	if (!holds)
		abort();
}
