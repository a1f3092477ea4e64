/* What is asked of the decoder, and what it answers. */
#pragma once

#include "core/digest.h"
#include "report/collect/traffic.h"
#include "report/summary/outcome.h"

/* A bundle, or another tool's capture file. */
struct input {
	int fd;           /* the folder or the file; -1 for none */
	json_t *manifest; /* NULL for a capture */
	struct names files;
	bool live;
	uint64_t absent;
	struct digest seal; /* or "" */
	json_t *addenda;    /* as verify.h has them; or NULL */
	json_t *probes;     /* of its self-checks, as selfcheck/signatures.h has them; or NULL */
};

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

enum report_task {
	TASK_TEXT,
	TASK_JSON,
	TASK_SUMMARY,
	TASK_HTML,
	TASK_JSONL,
	TASK_POLICY,
	TASK_EXPORT,
	TASK_PCAP,
	TASK_PCAPNG,
	TASK_FILES,
	TASK_INDEX,
	TASK_CONFIRM, /* a self-check; see selfcheck/confirm.h */
};

/* No pointers here, since it crosses between the processes as bytes. */
struct report_options {
	enum report_task task;
	bool all;              /* every row and column */
	bool json;             /* for TASK_CONFIRM */
	enum name_class class; /* the only one to show, unless CLASS_NONE */
	struct guest_hint guest;
	uint64_t max_unpacked;
};

struct report_request {
	struct report_options options;
	struct names ignore;
	char *plan;                         /* for TASK_CONFIRM, as a token */
	const struct input *inputs[INPUTS]; /* may be NULL but for the first */
	int outputs[OUTPUTS];               /* -1 for none */
	uint64_t output_limit;              /* for each; 0 for none */
	struct body_store *bodies;          /* for TASK_FILES */
};

struct report_result {
	struct report_outcome outcome;
	struct names left_out; /* of an export, its files or a merged capture, as phrases */
};

#define REPORT_VERB "__report"
#define CONFIRM_VERB "__confirm"

/* Each child is given a file that starts with its role and that role's options, and a socket. */
enum worker_role {
	ROLE_DECODER,
	ROLE_RELAY,
};

/*
 * The decoder's file goes on with JSON for all of a request that has a length. What it sends to the
 * relay is one of these, a number, and then bytes.
 */
enum worker_message {
	WORKER_OPEN,     /* an input, a file's number; answered with an errno and a descriptor */
	WORKER_WRITE,    /* an output, and what to write */
	WORKER_BODY,     /* a body's id, and more of its bytes */
	WORKER_BODY_END, /* whether it is whole, and its id */
	WORKER_LEFT_OUT, /* a phrase */
	WORKER_DONE,     /* the outcome */
	WORKER_FAILED,   /* an exit status, and why */
};
