/* The heads that this machine has kept of ledgers in a store, as JSON Lines in two files. */
#pragma once

#include "evidence/ledger_line.h"

/* What audits here have seen of every host's. The other is LEDGER_RECEIPTS, for this host's own. */
#define KEPT_HEADS_AUDITED "audited.jsonl"

/* location is as ledger_store_location gives it. */
typedef void kept_head_visitor(void *context, const struct ledger_head *head, const char *location);

/* file is in the state folder. One that does not exist has none. */
must_check int kept_heads_each(const struct spool *spool, const char *file,
			       kept_head_visitor *visit, void *context, struct err *e);

/* Opens KEPT_HEADS_AUDITED for the next, or says why not and returns -1. */
int kept_heads_open(const struct spool *spool);
must_check int kept_heads_add(int fd, const struct ledger_head *head, const char *location,
			      struct err *e);
