#include "evidence/ledger_pending.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/mem.h"
#include "core/text.h"

#define PENDING "pending"

enum part {
	PART_TIME,
	PART_EVENT,
	PART_NAME,
	PART_RUN,
	PART_BUNDLE,
	PART_FAILED,
	PARTS
};

static char *name_of(const struct ledger_entry *entry)
{
	return text_format("%019" PRId64 ",%s,%s,%s,%s,%d", entry->time,
			   ledger_event_name(entry->event), entry->run.name, entry->run.run.text,
			   entry->bundle.hex, entry->failed);
}

static bool parse_name(const char *name, struct ledger_entry *entry)
{
	scoped_free char *copy = text_copy(name);
	const char *parts[PARTS];
	char *rest = copy;

	for (size_t i = 0; i < PARTS; i++)
		parts[i] = rest ? strsep(&rest, ",") : "";
	scoped_free char *run = text_format("%s/%s", parts[PART_NAME], parts[PART_RUN]);

	*entry = (struct ledger_entry){ ledger_event_named(parts[PART_EVENT]),
					strtoll(parts[PART_TIME], NULL, 10),
					.failed = text_equal(parts[PART_FAILED], "1") };
	TEXT_PUT(entry->bundle.hex, "%s", parts[PART_BUNDLE]);
	if (entry->event >= LEDGER_KEY_ROTATED || entry->time < 0 ||
	    !item_parse(run, AREA_EVIDENCE, &entry->run))
		return false;
	const bool has_hash = entry->event == LEDGER_SEALED || entry->event == LEDGER_DELETED;
	scoped_free char *usual = name_of(entry);

	return text_equal(usual, name) &&
	       (has_hash ? digest_is_hex(entry->bundle.hex) : !entry->bundle.hex[0]);
}

static char *folder_path(const struct spool *spool)
{
	return text_format("%s/" SPOOL_LEDGER "/" PENDING, spool->path);
}

static int open_folder(const struct spool *spool)
{
	scoped_free char *path = folder_path(spool);
	scoped_free char *ledger = io_parent(path);
	scoped_fd int dir = spool_make_dir(spool, AT_FDCWD, ledger);

	return dir < 0 ? -1 : spool_make_dir(spool, dir, PENDING);
}

void ledger_pending_prepare(const struct spool *spool)
{
	int dir = open_folder(spool);

	io_close(&dir);
}

int ledger_pending_add(const struct spool *spool, const struct ledger_entry *entry, struct err *e)
{
	scoped_free char *name = name_of(entry);
	scoped_fd int dir = open_folder(spool);

	if (dir < 0 || (mknodat(dir, name, S_IFREG | 0600, 0) < 0 && errno != EEXIST))
		return err_set(e, errno, "cannot note in %s/" SPOOL_LEDGER " that %s was %s",
			       spool->path, item_format(&entry->run).text,
			       ledger_event_name(entry->event));
	return 0;
}

int ledger_pending_remove(const struct spool *spool, const struct ledger_entry *entry,
			  struct err *e)
{
	scoped_free char *folder = folder_path(spool);
	scoped_free char *name = name_of(entry);
	scoped_free char *path = text_format("%s/%s", folder, name);

	return unlink(path) < 0 && errno != ENOENT ? err_set(e, errno, "cannot remove %s", path)
						   : 0;
}

struct listing {
	struct ledger_entry *entries;
	size_t count;
	size_t limit;
};

static bool add_entry(void *context, const char *name)
{
	struct listing *l = context;
	struct ledger_entry entry;

	if (parse_name(name, &entry))
		APPEND(l->entries, l->count, entry);
	return l->count < l->limit;
}

static int compare_entries(const void *a, const void *b)
{
	const struct ledger_entry *x = a;
	const struct ledger_entry *y = b;

	return x->time == y->time ? COMPARE(x->event, y->event) : COMPARE(x->time, y->time);
}

int ledger_pending_list(const struct spool *spool, size_t limit, struct ledger_entry **entries,
			size_t *count, struct err *e)
{
	scoped_free char *path = folder_path(spool);
	struct listing l = { .limit = limit };
	int result = 0;

	if (io_each_name(AT_FDCWD, path, add_entry, &l) < 0 && errno != ENOENT && errno != ENOTDIR)
		result = err_set(e, errno, "cannot list %s", path);
	SORT(l.entries, l.count, compare_entries);
	*entries = l.entries;
	*count = l.count;
	return result;
}

int ledger_pending_lock(const struct spool *spool, struct err *e)
{
	scoped_fd int dir = open_folder(spool);
	/* Not the folder itself, on which its readers could hold a lock. */
	scoped_fd int lock = dir < 0 ? -1
				     : openat(dir, "../.pending.lock",
					      O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

	if (lock < 0 || TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)) < 0)
		return err_set(e, errno, "cannot lock %s/" SPOOL_LEDGER, spool->path);
	return io_take(&lock);
}
