/* What stays of a bundle that retention removes: its entry for the ledger, and its index. */
#pragma once

#include "evidence/ledger_line.h"
#include "evidence/sweep.h"

/* Those that found no room. A zeroed struct has none. */
struct removal_notes {
	struct ledger_entry *waiting;
	size_t count;
};

/* Call it before the lock is taken, since it may have the bundle decoded. */
void removal_prepare(const struct sweep *sweep, const struct item *item);

/* Call it just before the removal, which nothing that goes wrong here holds up. */
void removal_note(struct removal_notes *notes, struct sweep *sweep, const struct item *item,
		  const struct digest *hash);

/* Call it once the room is free. */
void removal_notes_finish(struct removal_notes *notes, struct sweep *sweep);
