#include "upload/state_access.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/mem.h"
#include "core/text.h"
#include "evidence/clock_log.h"
#include "evidence/receipt_note.h"
#include "upload/remote_hold.h"

/* Only what exists can be granted. If it cannot be made, its use will say so. */
static void add_folder(struct names *paths, const struct spool *spool, const char *name)
{
	names_format(paths, "%s/%s", spool->path, name);

	const char *path = paths->items[paths->count - 1];
	int made = access(path, F_OK) < 0 ? spool_make_dir(spool, AT_FDCWD, path) : -1;

	io_close(&made);
}

void state_access_for_cleanup(struct file_access *access, const struct spool *spool)
{
	names_format(&access->write, "%s/" REMOTE_HOLD_LOCK, spool->path);
	mknod(access->write.items[access->write.count - 1], S_IFREG | 0600, 0);
}

static void add_common(struct file_access *access, const struct spool *spool)
{
	/* The sandbox lets no mode be changed later. */
	umask(022);
	for (size_t area = 0; area < AREAS; area++)
		add_folder(&access->read, spool, item_area_name((enum area)area));
	add_folder(&access->read, spool, SPOOL_ADDENDA);
	names_format(&access->read, "%s/run", spool->path);
	mkdir(access->read.items[access->read.count - 1], 0700);
	add_folder(&access->read, spool, SPOOL_HOLDS);
	add_folder(&access->write, spool, SPOOL_RECEIPTS);
	mkdir(RECEIPT_NOTE_OVERFLOW, 0700);
	names_add(&access->write, RECEIPT_NOTE_OVERFLOW);
	state_access_for_cleanup(access, spool);
}

static char *segment_folder(const char *bundle)
{
	return text_format("%s/network", bundle);
}

struct open_bundles {
	const struct spool *spool;
	struct names *folders;
};

static int add_if_open(void *context, const struct item *item, struct err *e)
{
	const struct open_bundles *open = context;
	scoped_free char *bundle = item_path(open->spool, item);
	scoped_free char *folder = segment_folder(bundle);
	struct stat st;

	(void)e;
	if (item_state(open->spool, item) == ITEM_OPEN && lstat(folder, &st) == 0)
		names_add(open->folders, folder);
	return 0;
}

int state_access_for_upload(struct file_access *access, const struct spool *spool,
			    bool drops_segments, struct err *e)
{
	add_common(access, spool);
	names_add(&access->read, CLOCK_LOG_BOOT_ID);
	add_folder(&access->read, spool, SPOOL_INDEX);
	add_folder(&access->read, spool, SPOOL_LEDGER);
	if (!drops_segments)
		return 0;
	return item_each(spool, AREA_EVIDENCE, add_if_open,
			 &(struct open_bundles){ spool, &access->remove }, e);
}

bool state_access_may_drop(const struct file_access *access, const char *bundle)
{
	scoped_free char *folder = segment_folder(bundle);

	return names_has(&access->remove, folder);
}

void state_access_for_hold(struct file_access *access, const struct spool *spool)
{
	add_common(access, spool);
	add_folder(&access->write, spool, SPOOL_HOLDS);
}

void state_access_for_list(struct file_access *access, const struct spool *spool)
{
	names_format(&access->read, "%s/" SPOOL_RECEIPTS, spool->path);
	names_add(&access->read, RECEIPT_NOTE_OVERFLOW);
}

void state_access_for_audit(struct file_access *access, const struct spool *spool)
{
	static const char *const folders[] = { "evidence", "run", SPOOL_LEDGER, SPOOL_RECEIPTS };

	for (size_t i = 0; i < ARRAY_LEN(folders); i++)
		names_format(&access->read, "%s/%s", spool->path, folders[i]);
}
