/*
 * Ledgers in the store. Below ledger_prefix each has a folder, named by its id, with
 *
 *   FIRST-LAST-HASH.jsonl   a piece: the lines from FIRST to LAST, the last of which has that hash
 *   stamps/SEQ-HASH.tsr     a time stamp of that line
 *
 * A name thus never stands for two contents, and a ledger that has forked shows both branches.
 * Pieces may overlap, as after a kill.
 */
#pragma once

#include "evidence/ledger_line.h"
#include "upload/upload_context.h"

#define LEDGER_PIECE_MAX (4 * MIB)

/* Among the receipts: a line for each time that something of the ledger was stored. */
#define LEDGER_RECEIPTS SPOOL_RECEIPTS "/.ledger.jsonl"

/* The URL of ledger_prefix, as those lines have it. */
char *ledger_store_location(const struct store_settings *settings);

char *ledger_store_stamp_key(const struct store_settings *settings, const char *id,
			     const struct ledger_head *head);

/*
 * Syncs the ledger and gives its size, or 0. Call it before the bundles are gathered and send no
 * more than that, so that the store has every bundle which its ledger calls sealed.
 */
uint64_t ledger_store_measure(const struct spool *spool);

/*
 * Sends the lines up to size that the store has not confirmed, or with again all of them, and then
 * the stamps of lines that it has. Returns as index_store_send does.
 */
must_check int ledger_store_send(const struct upload_context *context, uint64_t size, bool again,
				 struct err *e);

struct ledger_object {
	const char *key;
	bool is_stamp;
	struct ledger_head head; /* of a piece, its last line */
};

typedef int ledger_object_visitor(void *context, const struct ledger_object *object, struct err *e);

/* By ledger, its pieces in order and then its stamps. id is NULL for every ledger. */
must_check int ledger_store_each(struct store *store, const char *id, ledger_object_visitor *visit,
				 void *context, struct err *e);

/* Reads a piece, and visits its lines. */
must_check int ledger_store_read(struct store *store, const char *key, ledger_visitor *visit,
				 void *context, struct err *e);
