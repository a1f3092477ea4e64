/*
 * The host's ledger of runs: ledger/ledger.jsonl, in which each line is signed and has the hash of
 * the one before it.
 *
 * A writer holds the lock on ledger/head only to read the last line and add its own, and syncs
 * afterwards. That file has the head of what has been synced. If the ledger ends before it, the
 * next line follows the head and not the ledger, so a cut stays visible and no number is used
 * twice. An entry that cannot be written now is left pending; see ledger_pending.h.
 */
#pragma once

#include "evidence/key.h"
#include "evidence/ledger_line.h"

char *ledger_path(const struct spool *spool, const char *file);

/* Opens the lines for reading. Returns as io_open_plain does. */
int ledger_open(const struct spool *spool);

/*
 * Adds a line, or else logs why not and leaves the entry pending, so no caller needs to fail. It
 * waits at most a second for other writers. An armed line is left for ledger_sync, so as not to
 * hold up a start.
 */
void ledger_note(const struct spool *spool, EVP_PKEY *key, const struct ledger_entry *entry);

/* Makes every line durable, and returns the head of them; a zeroed one if it cannot. */
struct ledger_head ledger_sync(const struct spool *spool);

/*
 * Signs what is pending, and where there is a store, states it and [retention] if they have
 * changed. It does nothing for a process that may not read the key, and never has the key in this
 * one's memory.
 */
must_check int ledger_catch_up(const struct spool *spool, const struct store_settings *store,
			       const struct retention *retention, struct err *e);

/* The last line near the file's end that can be read, or a zeroed head. */
struct ledger_head ledger_last_line(int fd);

/* What ledger/head says, or a zeroed head. */
struct ledger_head ledger_saved_head(const struct spool *spool);
