/* One pass of cleanup: its settings, what it tells, and the log of deletions. */
#pragma once

#include <jansson.h>

#include "core/config/storage.h"
#include "evidence/item.h"
#include "evidence/keyring.h"
#include "evidence/proven_age.h"

#define SWEEP_LOG "deletions.jsonl"

struct sweep {
	const struct spool *spool;
	const struct store_settings *store;
	const struct retention *retention;
	bool dry_run;
	bool trust_clock;
	int64_t now;
	struct clock_log clocks;
	struct keyring own_keys;
	/* Told { action, place, what, reason, bytes, sha256 }. Only dry runs tell all they keep. */
	void (*listen)(void *context, const json_t *entry);
	void *context;
	/* Given a last chance to index a bundle. */
	void (*index)(void *indexer, const struct item *run);
	void *indexer;
	enum status status;
	size_t disputed;       /* how many were kept because the clocks disagree */
	int log;               /* -1 until it is needed */
	struct names unlogged; /* the lines for which it had no room */
};

/* Fills in the time and who this host is. The settings and the listener are the caller's. */
void sweep_begin(struct sweep *sweep);

/* Says what there is to say about the clock, and frees what the pass holds. */
void sweep_end(struct sweep *sweep);

struct due {
	bool is_due;
	bool is_disputed;
	char reason[400];
};

/*
 * Decides whether something from date has reached the age limit by both clocks. If only the wall
 * clock says so, that is added to the reason, with witness as the name of the other one.
 */
void sweep_judge(const struct sweep *sweep, int64_t date, int64_t limit, struct proven_age age,
		 const char *witness, struct due *due);
#define SWEEP_OWN_CLOCK "the time that this host has been running"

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

/* For what is not due. A dispute between the clocks is a finding. */
void sweep_keep_young(struct sweep *sweep, const struct sweep_entry *entry, bool is_disputed);

/* Logs an error that the pass goes on after. */
void sweep_complain(struct sweep *sweep, const struct err *e);

/* Opens the log now, for a caller that is about to lose the right to. */
must_check int sweep_open_log(struct sweep *sweep, struct err *e);

/* Also writes the lines that found no room, if there is some now. */
must_check int sweep_sync(struct sweep *sweep, struct err *e);
