/*
 * The indexes that have been read, in SQLite. It holds nothing that they do not, so it is thrown
 * away when it is damaged or from another version. One search has it at a time, under a lock of
 * ours. That is let go before the matches are read, so a slow reader holds up nobody.
 */
#pragma once

#include "evidence/index_list.h"
#include "search/libsqlite.h"
#include "search/term.h"

struct cache {
	const struct libsqlite *sqlite;
	char *folder; /* NULL if it is only in memory */
	char *path;
	int lock;
	sqlite3 *db;
	sqlite3_stmt *add_file;
	sqlite3_stmt *add_row;
	sqlite3_stmt *note_losses;
	sqlite3_stmt *add_rotations;
	size_t unsaved;
	bool is_damaged; /* set with an error, which cache_open with afresh then mends */
};

/* What is known of one index. The texts last until the next call. */
struct cached_file {
	int64_t id;
	const char *name;
	int64_t changed;
	uint64_t size;
	const char *signer;
	bool is_read; /* if not, no trusted key had signed it, and the rest is empty */
	int64_t ended;
	const char *verdict;
	bool has_gaps;
	bool lacks_rows;
	bool lacks_flows;
};

/* Finds it a place, before the process is confined. name is its file's. Close it either way. */
must_check int cache_prepare(struct cache *cache, const struct spool *spool, const char *name,
			     struct err *e);

/* Waits for the lock. */
must_check int cache_open(struct cache *cache, bool afresh, struct err *e);
void cache_close(struct cache *cache);
#define scoped_cache __attribute__((cleanup(cache_close)))

/* Returns false to have the file forgotten. */
typedef bool cache_file_visitor(void *context, const struct cached_file *file);

/* Visits the files whose id is above after. */
must_check int cache_each_file(struct cache *cache, int64_t after, cache_file_visitor *visit,
			       void *context, struct err *e);

/*
 * Adds an index from its lines, which it cuts up; or with NULL lines, a note that it was not read.
 * Returns 1, or 0 if the lines are not an index of that item, or -1.
 */
must_check int cache_add(struct cache *cache, const struct index_entry *entry,
			 const struct item *item, const struct index_signer *signer, char *lines,
			 struct err *e);

/* Lets ring follow the rotations that the cached indexes came with. */
must_check int cache_follow_keys(struct cache *cache, struct keyring *ring, struct err *e);

struct match {
	int64_t file;
	const char *run;
	const char *host;
	const char *verdict;
	size_t term;
	int64_t time;
	const char *kind;
	const char *value;
	const char *seen; /* where, joined by "; " */
};

/* Finds the matches, and lets go of the lock. With all, only those of runs that match every term.
 */
must_check int cache_find(struct cache *cache, const struct search_term *terms, size_t count,
			  bool all, struct err *e);

/* Visits what was found, oldest run first. */
must_check int cache_each_match(struct cache *cache,
				void (*visit)(void *context, const struct match *match),
				void *context, struct err *e);
