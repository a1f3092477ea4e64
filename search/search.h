/*
 * One search. The cache is first brought into line with the list of indexes: what has gone or
 * changed is forgotten, and what is new is checked and read. Each cached index keeps its signer,
 * and counts only while the keys of this search vouch for that one. So the answer is the same with
 * the cache and without it.
 */
#pragma once

#include "search/cache.h"
#include "search/coverage.h"
#include "search/run_filter.h"
#include "upload/s3/store.h"

struct search {
	const struct spool *spool;
	const struct search_term *terms;
	size_t term_count;
	bool all_terms;
	bool rebuild;
	const struct run_filter *filter;
	struct keyring *ring; /* gains the keys that its own were rotated to */
	struct coverage *coverage;
	void (*listen)(void *context, const struct match *match);
	void *context;
};

/* Both confine the calling process for good, since the rows of an index come from a guest. */
must_check int search_local(const struct search *search, const struct index_list *indexes,
			    struct err *e);
must_check int search_remote(const struct search *search, const struct store_settings *settings,
			     struct err *e);
