/*
 * Guest bytes are decoded in a process of their own, with no privileges and under seccomp. It can
 * open nothing: it asks for the files of an exhibit, and sends what it writes, over one socket.
 */
#pragma once

#include <jansson.h>

#include "core/digest.h"
#include "core/io.h"

/* A bundle, or another tool's capture file. */
struct exhibit {
	int fd;           /* the folder or the file; -1 for none */
	json_t *manifest; /* NULL for a capture */
	struct names files;
	bool live;
	uint64_t absent;
	struct digest seal; /* or "" */
};

void exhibit_free(struct exhibit *exhibit);

enum outlet {
	OUTLET_TEXT, /* this and the next two pass only printable ASCII and line feeds */
	OUTLET_PAGE,
	OUTLET_CONSOLE,
	OUTLET_PCAP,
	OUTLETS,
};

enum exhibit_role {
	EXHIBIT_RUN,
	EXHIBIT_BASELINE,
	EXHIBITS,
};

struct commission {
	const struct exhibit *exhibits[EXHIBITS]; /* may be NULL but for the first */
	json_t *job;                              /* { task, ... }; see analysis.h */
	int outlets[OUTLETS];                     /* -1 for none */
	uint64_t outlet_limit;                    /* for each; 0 for none */
};

/* Returns the task's result, or NULL. */
json_t *analyst_ask(const struct commission *commission, struct err *e);

/* What the two sides say: a kind, a number, and then bytes. */
enum analyst_message {
	ANALYST_OPEN = 'o', /* an exhibit, a file's name; answered with an errno and a descriptor */
	ANALYST_WRITE = 'w', /* an outlet, or OUTLETS for the result */
};

#define ANALYST_MESSAGE_MAX ((size_t)64 * 1024)
