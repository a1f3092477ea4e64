/*
 * What a guest has left on its results disk. The disk is never mounted, and never parsed by root.
 */
#pragma once

#include <jansson.h>

#include "core/io.h"

/* A zeroed struct is empty. */
struct results {
	json_t *files;  /* { file, path, bytes, sha256 }, as the manifest has them */
	char *contents; /* of those, end to end */
	size_t room;
	size_t used;
	struct names names;
	bool started;
	bool damaged;
	bool has_status;
	uint64_t status; /* or RESULTS_TIMED_OUT */
	uint64_t left_out;
};

/*
 * An error is the host's; a disk with nothing or nonsense on it is none. Free results either way.
 */
must_check int results_read(struct results *results, int disk, const char *guest, struct err *e);

/* Takes one of the reader's messages, and returns false if no sound reader would send it. */
bool results_on_message(void *results, const char *data, size_t len);

/* Adds them to a manifest's job, with the stage that they show. */
void results_describe(const struct results *results, json_t *job);

void results_free(struct results *results);
#define scoped_results __attribute__((cleanup(results_free)))
