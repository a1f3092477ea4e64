/*
 * RFC 3161 time stamps of a ledger's lines. A stamp is the authority's whole reply, as `openssl ts`
 * reads it, in stamps/SEQ-HASH.tsr beside the ledger. Through the chain of hashes it also dates
 * every earlier line, and so every bundle that those call sealed.
 */
#pragma once

#include "core/buffer.h"
#include "evidence/ledger_line.h"

#define STAMP_SUFFIX ".tsr"
#define STAMP_MAX (256 * KIB)

/* The authorities that are believed. NULL on error, with STATUS_USAGE. */
X509_STORE *stamp_trust_load(const char *ca_file, struct err *e);
void stamp_trust_free(X509_STORE **trust);
#define scoped_stamp_trust __attribute__((cleanup(stamp_trust_free)))

/* "stamps/SEQ-HASH.tsr", which is its place in a ledger's folder, here and in the store. */
char *stamp_path_of(const struct ledger_head *head);

/* Of the file's name alone. head gets no id, and only the start of its hash. */
bool stamp_parse_name(const char *name, struct ledger_head *head);

/* The lines of this host's ledger that have a stamp, in order. The caller frees *heads. */
must_check int stamp_list(const struct spool *spool, struct ledger_head **heads, size_t *count,
			  struct err *e);

/* Reads one of those into a zeroed buffer. */
must_check int stamp_read(const struct spool *spool, const struct ledger_head *head,
			  struct buffer *stamp, struct err *e);

/* Fills request with DER, and draws its nonce. */
must_check int stamp_request(const struct digest *hash, struct buffer *request, uint64_t *nonce,
			     struct err *e);

/*
 * Checks that a believed authority stamped that hash, with a certificate that was valid then, and
 * gives the time. nonce may be NULL. A refusal, or what is no reply at all, has STATUS_LATER. Not
 * for threads.
 */
must_check int stamp_check(const struct buffer *stamp, X509_STORE *trust, const struct digest *hash,
			   const uint64_t *nonce, int64_t *time, struct err *e);

/*
 * The first stamp that covers a bundle's seal, in a folder with a ledger or a stretch of one.
 * Returns 1 and its time, 0 if there is none, or -1 if there are some and none holds. With a NULL
 * trust none does.
 */
must_check int stamp_find(const char *folder, X509_STORE *trust, const struct digest *bundle,
			  int64_t *time, struct err *e);

/* Where fetch puts those for a bundle: PATH.ledger. */
char *stamp_folder_beside(const char *bundle);
