/*
 * Entries that have yet to get their line in the ledger. Each is an empty file in ledger/pending/
 * whose name says it all, so making one needs no key, no lock and no room for data.
 */
#pragma once

#include "evidence/ledger_line.h"

/* Makes the folder while there is room for it. */
void ledger_pending_prepare(const struct spool *spool);

must_check int ledger_pending_add(const struct spool *spool, const struct ledger_entry *entry,
				  struct err *e);
must_check int ledger_pending_remove(const struct spool *spool, const struct ledger_entry *entry,
				     struct err *e);

/* Any of them up to limit, oldest first. The caller frees *entries either way. */
must_check int ledger_pending_list(const struct spool *spool, size_t limit,
				   struct ledger_entry **entries, size_t *count, struct err *e);

/* Waits for the right to sign them, which lasts until the result is closed. */
must_check int ledger_pending_lock(const struct spool *spool, struct err *e);
