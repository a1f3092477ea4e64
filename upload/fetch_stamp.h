/* Fetching what dates a bundle: its host's ledger from the seal to the next stamp, and that stamp.
 */
#pragma once

#include "evidence/ledger_line.h"
#include "upload/s3/store.h"

/*
 * before is the head that the bundle's manifest names. Fills the folder as stamp_find reads it, and
 * leaves it empty if there is no stamp yet. Nothing is checked here.
 */
must_check int fetch_stamp(struct store *store, const struct ledger_head *before,
			   const struct digest *bundle, const char *folder, struct err *e);
