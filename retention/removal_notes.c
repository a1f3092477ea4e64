#include "retention/removal_notes.h"

#include "core/clock.h"
#include "core/mem.h"
#include "evidence/index_file.h"
#include "evidence/ledger_pending.h"

static bool index_outlives(const struct sweep *sweep, const struct item *run)
{
	return clock_after(spool_id_time(&run->run), sweep->retention->ages[CLASS_EXPORT]) >
	       sweep->now;
}

void removal_prepare(const struct sweep *sweep, const struct item *item)
{
	if (item->area == AREA_EVIDENCE && !sweep->dry_run && index_outlives(sweep, item))
		sweep->index(sweep->indexer, item);
}

static int note_missing(void *context, const struct item *item, struct err *e)
{
	const struct sweep *sweep = context;

	return index_note_missing(sweep->spool, item, e);
}

static int write_notes(struct sweep *sweep, const struct ledger_entry *entry, struct err *e)
{
	if (ledger_pending_add(sweep->spool, entry, e) < 0)
		return -1;
	if (!index_outlives(sweep, &entry->run))
		return 0;
	if (note_missing(sweep, &entry->run, e) < 0)
		return -1;
	return item_each_addendum(sweep->spool, &entry->run, note_missing, sweep, e);
}

void removal_note(struct removal_notes *notes, struct sweep *sweep, const struct item *item,
		  const struct digest *hash)
{
	const struct ledger_entry entry = { LEDGER_DELETED, clock_wall(), *item, *hash };

	if (item->area == AREA_EVIDENCE && !sweep->dry_run &&
	    write_notes(sweep, &entry, ERR_IGNORED) < 0)
		APPEND(notes->waiting, notes->count, entry);
}

void removal_notes_finish(struct removal_notes *notes, struct sweep *sweep)
{
	struct err e;

	for (size_t i = 0; i < notes->count; i++) {
		if (write_notes(sweep, &notes->waiting[i], &e) < 0)
			sweep_complain(sweep, &e);
	}
	free(notes->waiting);
	*notes = (struct removal_notes){ 0 };
}
