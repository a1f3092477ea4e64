/*
 * The confined child that reads the tar on a job's results disk. It is given that disk, and a file
 * into which it writes the contents of the results, end to end. It sends a message for each member.
 */
#pragma once

#include <stdint.h>

#include "core/process/confine.h"

#define RESULTS_VERB "__results"
#define RESULTS_PATH_MAX 200
#define RESULTS_FILES_MAX 256
/* In place of an exit status. */
#define RESULTS_TIMED_OUT 256

enum results_message_kind {
	RESULTS_STARTED,
	RESULTS_FILE,     /* number is its size, and path the end of its path */
	RESULTS_LEFT_OUT, /* number is how many members were no plain file, or one too many */
	RESULTS_STATUS,   /* number is the command's exit status */
	RESULTS_DAMAGED,  /* it is not a tar, or ends with the disk */
};

struct results_message {
	uint64_t kind;
	uint64_t number;
	char path[RESULTS_PATH_MAX];
};

extern const struct confined_program results_program;
