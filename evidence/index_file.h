/*
 * The index of a bundle or an addendum, as a file; docs/search.md has its rows. It is one zstd
 * frame of JSON Lines and then a skippable frame, which zstd's readers pass over. That frame ends
 * with the signature of all bytes before it, so nothing is unpacked until a trusted key has vouched
 * for it.
 */
#pragma once

#include "core/buffer.h"
#include "core/units.h"
#include "evidence/item.h"
#include "evidence/keyring.h"

#define INDEX_FORMAT 1
#define INDEX_SUFFIX ".jsonl.zst"
/* An empty file, in place of the index of a bundle that was removed before it had one. */
#define INDEX_MISSING_SUFFIX ".missing"

#define INDEX_DECODED_MAX (64 * MIB) /* the decoder's rows */
#define INDEX_TEXT_MAX (INDEX_DECODED_MAX + 16 * MIB)
#define INDEX_FILE_MAX INDEX_TEXT_MAX

struct index_name {
	char text[160];
};

/* "date=2026-12-25/NAME_RUN-ID" and the suffix, below index/ here and index_prefix in the store. */
struct index_name index_name_of(const struct item *item, const char *suffix);

/* Returns the suffix of such a name, or NULL for any other text. */
const char *index_name_parse(const char *name, struct item *item);

char *index_path(const struct spool *spool, const struct item *item, const char *suffix);

/* A row with the columns that all rows have. manifest is the bundle's or the addendum's. */
json_t *index_row(const json_t *manifest, const char *verdict, int64_t time, const char *kind,
		  const char *value);

/* Packs and signs the lines, and puts the file in place whole. The caller holds index_lock. */
must_check int index_write(const struct spool *spool, const struct item *item,
			   const struct buffer *lines, struct err *e);

/* Waits for the right to write indexes, which lasts until the result is closed. */
must_check int index_lock(const struct spool *spool, struct err *e);

/* Leaves INDEX_MISSING_SUFFIX unless there is an index. */
must_check int index_note_missing(const struct spool *spool, const struct item *item,
				  struct err *e);

enum index_trust {
	INDEX_TRUSTED,
	INDEX_UNKNOWN_KEY,
	INDEX_DAMAGED,
};

/* What a file says of its key. */
struct index_signer {
	struct digest fingerprint;
	const char *rotations; /* JSON, inside the file's bytes */
	size_t rotations_len;
};

/* Checks a file's bytes. ring gains the keys that it leads to. */
enum index_trust index_check(const char *data, size_t len, struct keyring *ring,
			     struct index_signer *signer);

/* The lines of a file that has been checked, or NULL. */
char *index_unpack(const char *data, size_t len);

/* The first row of this host's copy, which describes the run. Unchecked, or NULL. */
json_t *index_first_row(const struct spool *spool, const struct item *item);
