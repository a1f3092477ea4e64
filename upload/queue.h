/* What is waiting for the store, and getting it there. */
#pragma once

#include "upload/upload_context.h"

/* Told { name, run, kind, result, ... } for each item, by one thread at a time. */
typedef void queue_listener(void *context, const json_t *outcome);

struct queue_options {
	const struct item *only; /* with its export and its addenda; NULL for all */
	bool again;              /* also what has a receipt */
	bool bar;
	bool (*is_live)(const struct spool *spool, const char *name);
	queue_listener *listen;
	void *context;
	bool only_records; /* for upload_pass.h: just the indexes and stamps */
};

/* Returns the exit status, or -1 if the store is away or refuses everything. */
must_check int queue_run(const struct upload_context *context, const struct queue_options *options,
			 struct err *e);
