/*
 * Making indexes. The rows that a signed manifest gives are written here; the rest come from the
 * confined decoder, and are packed and signed without being parsed. All of it happens in a child
 * process, so the caller never has the host's key in its memory.
 */
#pragma once

#include "core/config/config.h"
#include "evidence/index_list.h"

struct indexer {
	const struct config *config;
	const struct spool *spool;
	const struct keyring *ring; /* who may have sealed a bundle; NULL for the usual keys */
	/* Told of each attempt: why is NULL if it worked. Without a listener, failures are logged.
	 */
	void (*listen)(void *context, const struct item *item, const struct err *why);
	bool (*wants)(void *context, const struct item *item); /* or NULL for all */
	void *context;
	bool again; /* also replace one that is there */
	size_t made;
};

/* Indexes what is missing of one sealed bundle, which may lie anywhere, and of its addenda. */
void indexer_run_one(struct indexer *indexer, const struct bundle_ref *ref, const struct item *run);

/*
 * The same for every bundle here whose index, or an addendum's, is not in known. The listener also
 * hears of those that are not sealed, as an error with EINPROGRESS.
 */
must_check int indexer_run(struct indexer *indexer, const struct index_list *known, struct err *e);

/* For struct sweep: indexes what is missing of a bundle that is about to go, if it can. */
void indexer_before_removal(void *indexer, const struct item *run);

/* As indexer_run, with the list read first. It does nothing for a process that may not read the
 * key. */
must_check int indexer_catch_up(struct indexer *indexer, struct err *e);
