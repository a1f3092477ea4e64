/*
 * Guest bytes are decoded in a process of their own, with no privileges and under seccomp. It can
 * open nothing: it asks for the files of an input, and sends what it writes, over one socket.
 */
#pragma once

#include <jansson.h>

#include "core/digest.h"
#include "core/io.h"

/* A bundle, or another tool's capture file. */
struct input {
	int fd;           /* the folder or the file; -1 for none */
	json_t *manifest; /* NULL for a capture */
	struct names files;
	bool live;
	uint64_t absent;
	struct digest seal; /* or "" */
};

void input_free(struct input *input);

enum output {
	OUTPUT_TEXT, /* this and the next two pass only printable ASCII and line feeds */
	OUTPUT_PAGE,
	OUTPUT_CONSOLE,
	OUTPUT_PCAP,
	OUTPUTS,
};

enum input_role {
	INPUT_RUN,
	INPUT_BASELINE,
	INPUTS,
};

struct report_request {
	const struct input *inputs[INPUTS]; /* may be NULL but for the first */
	json_t *job;                        /* { task, ... }; see analysis.h */
	int outputs[OUTPUTS];               /* -1 for none */
	uint64_t output_limit;              /* for each; 0 for none */
};

/* Returns the task's result, or NULL. */
json_t *report_worker_run(const struct report_request *request, struct err *e);

/* What the two sides say: a kind, a number, and then bytes. */
enum worker_message {
	WORKER_OPEN = 'o',  /* an input, a file's name; answered with an errno and a descriptor */
	WORKER_WRITE = 'w', /* an output, or OUTPUTS for the result */
};

#define REPORT_VERB "__report"
