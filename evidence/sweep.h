/* One pass of cleanup: its settings, what it tells, and the log of deletions. */
#pragma once

#include <jansson.h>

#include "core/config/storage.h"
#include "evidence/item.h"

#define SWEEP_LOG "deletions.jsonl"

struct sweep {
	const struct spool *spool;
	const struct store_settings *store;
	const struct retention *retention;
	bool dry_run;
	int64_t now;
	/* Told { action, place, what, reason, bytes, sha256 }. Only dry runs tell all they keep. */
	void (*listen)(void *context, const json_t *entry);
	void *context;
	enum status status;
	int log; /* -1 until it is needed */
};

struct sweep_entry {
	bool in_store;
	const char *what;
	const char *reason;
	uint64_t bytes;
	const char *sha256; /* or NULL */
};

/* Call it before removing anything. A kill then costs a line too many, and never one too few. */
must_check int sweep_remove(struct sweep *sweep, const struct sweep_entry *entry, struct err *e);

/* A status other than STATUS_OK means that the operator should look. */
void sweep_keep(struct sweep *sweep, const struct sweep_entry *entry, enum status status);

/* Logs an error that the pass goes on after. */
void sweep_complain(struct sweep *sweep, const struct err *e);

must_check int sweep_sync(const struct sweep *sweep, struct err *e);
