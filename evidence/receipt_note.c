#include "evidence/receipt_note.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"

#define NOTE_MAX (64 * KIB)

/* The folder serves every state folder, by whichever path it is named. */
static char *overflow_path(const struct spool *spool, const struct item *item, const char *suffix)
{
	struct stat state = { 0 };

	stat(spool->path, &state);
	return text_format(RECEIPT_NOTE_OVERFLOW "/%jx-%jx-%s-%s-%s.%s", (uintmax_t)state.st_dev,
			   (uintmax_t)state.st_ino, item_area_name(item->area), item->name,
			   item_id(item).text, suffix);
}

static int write_into(int dir, const char *path, const json_t *note)
{
	scoped_free char *text = json_pretty(note);

	return dir < 0 ? -1 : io_replace(dir, strrchr(path, '/') + 1, text, 0644, true);
}

static int write_to_disk(const struct spool *spool, const struct item *item, const char *suffix,
			 const json_t *note)
{
	scoped_free char *path = item_note_path(spool, SPOOL_RECEIPTS, item, suffix);
	scoped_free char *overflow = overflow_path(spool, item, suffix);
	scoped_fd int dir = item_note_folder(spool, SPOOL_RECEIPTS, item);

	if (write_into(dir, path, note) < 0)
		return -1;
	return access(overflow, F_OK) == 0 && unlink(overflow) < 0 && errno != ENOENT ? -1 : 0;
}

json_t *receipt_note_read(const struct spool *spool, const struct item *item, const char *suffix)
{
	scoped_free char *overflow = overflow_path(spool, item, suffix);
	scoped_free char *path = item_note_path(spool, SPOOL_RECEIPTS, item, suffix);
	json_t *newer = json_read_at(AT_FDCWD, overflow, NOTE_MAX);

	return newer ? newer : json_read_at(AT_FDCWD, path, NOTE_MAX);
}

int receipt_note_write(const struct spool *spool, const struct item *item, const char *suffix,
		       const json_t *note, struct err *e)
{
	if (write_to_disk(spool, item, suffix, note) == 0)
		return 0;

	const int cause = errno;
	scoped_free char *path = item_note_path(spool, SPOOL_RECEIPTS, item, suffix);
	scoped_free char *overflow = overflow_path(spool, item, suffix);

	if (!spool_means_full(cause))
		return err_set(e, cause, "cannot write %s", path);

	scoped_fd int dir = io_open_dir(AT_FDCWD, RECEIPT_NOTE_OVERFLOW);

	if (write_into(dir, overflow, note) < 0)
		return err_set(e, errno, "there is no room for %s, nor in " RECEIPT_NOTE_OVERFLOW,
			       path);
	return 0;
}

int receipt_note_remove(const struct spool *spool, const struct item *item, const char *suffix,
			struct err *e)
{
	scoped_free char *overflow = overflow_path(spool, item, suffix);
	scoped_free char *path = item_note_path(spool, SPOOL_RECEIPTS, item, suffix);
	scoped_free char *folder = io_parent(path);

	if (access(overflow, F_OK) == 0 && unlink(overflow) < 0 && errno != ENOENT)
		return err_set(e, errno, "cannot remove %s", overflow);
	if (unlink(path) < 0)
		return errno == ENOENT ? 0 : err_set(e, errno, "cannot remove %s", path);

	scoped_fd int dir = io_open_dir(AT_FDCWD, folder);

	return dir < 0 || fsync(dir) < 0 ? err_set(e, errno, "cannot sync %s", folder) : 0;
}

void receipt_note_discard(const struct spool *spool, const struct item *item, const char *suffix)
{
	scoped_free char *overflow = overflow_path(spool, item, suffix);
	scoped_free char *path = item_note_path(spool, SPOOL_RECEIPTS, item, suffix);

	unlink(overflow);
	unlink(path);
}

void receipt_note_settle(const struct spool *spool, const struct item *item, const char *suffix)
{
	scoped_free char *overflow = overflow_path(spool, item, suffix);

	if (access(overflow, F_OK) < 0)
		return;

	/* Or this could bring back a receipt that is being withdrawn. */
	scoped_fd int lock = spool_lock(spool, ERR_IGNORED);
	scoped_json json_t *note = lock < 0 ? NULL : json_read_at(AT_FDCWD, overflow, NOTE_MAX);

	if (json_is_object(note))
		write_to_disk(spool, item, suffix, note);
}
