#include "retention/indexes.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/hold.h"
#include "evidence/index_list.h"
#include "evidence/receipt_note.h"

/* A search drops what has expired from its cache. One that no search uses would keep it for ever.
 */
#define CACHE_IDLE_MAX (30 * DAY)

static bool is_needed(const struct sweep *sweep, const struct item *item, bool is_index)
{
	const struct item run = item_in(item, AREA_EVIDENCE);
	const struct item export = item_in(item, AREA_EXPORTS);

	return item_state(sweep->spool, &run) != ITEM_ABSENT ||
	       item_state(sweep->spool, &export) != ITEM_ABSENT ||
	       hold_exists(sweep->spool, &run) ||
	       (is_index && sweep->store->endpoint &&
		!index_is_stored(sweep->spool, sweep->store, item));
}

static int remove_file(const struct spool *spool, const struct item *item, const char *suffix,
		       struct err *e)
{
	scoped_free char *path = index_path(spool, item, suffix);
	scoped_free char *day = io_parent(path);
	scoped_free char *receipts =
		text_format("%s/" SPOOL_RECEIPTS "/%s", spool->path, item->name);

	if (unlink(path) < 0 && errno != ENOENT)
		return err_set(e, errno, "cannot remove %s", path);
	receipt_note_discard(spool, item, INDEX_RECEIPT);
	rmdir(day);
	rmdir(receipts);
	return 0;
}

static int expire_index(struct sweep *sweep, const struct index_entry *entry, struct err *e)
{
	const int64_t limit = sweep->retention->ages[CLASS_EXPORT];
	struct item item;
	const char *suffix = index_name_parse(entry->name, &item);
	const bool is_index = text_ends(entry->name, INDEX_SUFFIX);
	struct due due;

	if (!suffix)
		return 0;
	if (!sweep->dry_run)
		receipt_note_settle(sweep->spool, &item, INDEX_RECEIPT);
	if (clock_after(spool_id_time(&item.run), limit) > sweep->now ||
	    is_needed(sweep, &item, is_index))
		return 0;
	scoped_json json_t *first = index_first_row(sweep->spool, &item);
	const int64_t ended = json_get_time(first, "ended", spool_id_time(&item.run));
	scoped_free char *what = text_format(SPOOL_INDEX "/%s", entry->name);
	const struct sweep_entry record = { false, what, due.reason, entry->size };

	TEXT_PUT(due.reason, "its run ended %s, and export is %s", clock_format_brief(ended).text,
		 units_format_duration(limit).text);
	sweep_judge(sweep, ended, limit, proven_age_of_run(&sweep->clocks, &item, ended, limit),
		    SWEEP_OWN_CLOCK, &due);
	/* A dispute between the clocks was told when it was about the bundle. */
	if (!due.is_due)
		return 0;
	if (is_index && sweep_remove(sweep, &record, e) < 0)
		return -1;
	return sweep->dry_run ? 0 : remove_file(sweep->spool, &item, suffix, e);
}

static void expire_or_complain(void *sweep, const struct index_entry *entry)
{
	struct err e;

	if (expire_index(sweep, entry, &e) < 0)
		sweep_complain(sweep, &e);
}

/* Each search rewrites the lock. */
static int expire_cache(const struct sweep *sweep, int dir, const char *lock_name, struct err *e)
{
	scoped_free char *name =
		text_format("%.*s", (int)(strlen(lock_name) - strlen(".lock")), lock_name);
	scoped_free char *journal = text_format("%s-journal", name);
	scoped_fd int lock = io_open_plain(dir, lock_name);
	struct stat st;

	if (lock < 0 || flock(lock, LOCK_EX | LOCK_NB) < 0 || fstat(lock, &st) < 0 ||
	    clock_after(clock_of(st.st_mtim), CACHE_IDLE_MAX) > sweep->now)
		return 0;
	if (io_remove_tree(dir, name) < 0 || io_remove_tree(dir, journal) < 0)
		return err_set(e, errno, "cannot remove %s/" SPOOL_CACHE "/%s", sweep->spool->path,
			       name);
	return 0;
}

int indexes_expire(struct sweep *sweep, struct err *e)
{
	scoped_free char *path = text_format("%s/" SPOOL_CACHE, sweep->spool->path);
	scoped_fd int caches = sweep->dry_run ? -1 : io_open_dir(AT_FDCWD, path);
	scoped_names struct names files = { 0 };

	if (index_each(sweep->spool, expire_or_complain, sweep, e) < 0)
		return -1;
	if (caches >= 0 && io_list(caches, ".", &files) < 0)
		return err_set(e, errno, "cannot list %s", path);
	for (size_t i = 0; i < files.count; i++) {
		if (text_ends(files.items[i], ".lock") &&
		    expire_cache(sweep, caches, files.items[i], e) < 0)
			sweep_complain(sweep, e);
	}
	return sweep_sync(sweep, e);
}
