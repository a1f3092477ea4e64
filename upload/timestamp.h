/* Having the ledger's last line stamped by the authority in [timestamp]. */
#pragma once

#include "core/config/timestamp.h"
#include "evidence/ledger_line.h"

/* Whether there is a ledger whose last line has no stamp. */
bool timestamp_is_due(const struct spool *spool);

/*
 * One attempt, which confines the calling process for good. An authority that is away or refuses is
 * STATUS_LATER.
 */
must_check int timestamp_obtain(const struct spool *spool,
				const struct timestamp_settings *settings, struct err *e);
