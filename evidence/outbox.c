#include "evidence/outbox.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "evidence/receipt_note.h"

#define NOTE "notice"
#define NOTICE_MAX (64 * KIB)

static char *notice_path(const struct spool *spool, const struct item *run)
{
	return text_format("%s/" SPOOL_OUTBOX "/%s/%s", spool->path, run->name, run->run.text);
}

int outbox_lock(const struct spool *spool, struct err *e)
{
	scoped_free char *path = text_format("%s/" SPOOL_OUTBOX, spool->path);
	scoped_fd int lock = io_make_dir(AT_FDCWD, path, 0700);

	if (lock < 0 || TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)) < 0)
		return err_set(e, errno, "cannot lock %s", path);
	return io_take(&lock);
}

bool outbox_has_had(const struct spool *spool, const struct item *run)
{
	scoped_json json_t *note = receipt_note_read(spool, run, NOTE);

	return note;
}

int outbox_put(const struct spool *spool, const struct item *run, const char *text, struct err *e)
{
	scoped_json json_t *note =
		json_build("{so sb}", "time", json_time(clock_wall()), "waived", !text);
	scoped_fd int dir = text ? item_note_folder(spool, SPOOL_OUTBOX, run) : -1;

	if (text && (dir < 0 || io_replace(dir, run->run.text, text, 0600, true) < 0))
		return err_set(e, errno, "cannot write in %s/" SPOOL_OUTBOX, spool->path);
	return receipt_note_write(spool, run, NOTE, note, e);
}

char *outbox_read(const struct spool *spool, const struct item *run)
{
	scoped_free char *path = notice_path(spool, run);

	return io_slurp_at(AT_FDCWD, path, NOTICE_MAX, NULL);
}

/* Not durably, since a receiver must take a notice twice anyway. */
int outbox_remove(const struct spool *spool, const struct item *run, struct err *e)
{
	scoped_free char *path = notice_path(spool, run);
	scoped_free char *guest = io_parent(path);

	if (unlink(path) < 0 && errno != ENOENT)
		return err_set(e, errno, "cannot remove %s", path);
	rmdir(guest);
	return 0;
}

bool outbox_needs(const struct spool *spool, const struct item *item)
{
	const struct item run = item_in(item, AREA_EVIDENCE);
	scoped_free char *path = notice_path(spool, item);

	if (item_state(spool, &run) == ITEM_SEALED && !outbox_has_had(spool, &run))
		return true;
	return item->area == AREA_EXPORTS && access(path, F_OK) == 0;
}

void outbox_forget(const struct spool *spool, const struct item *run)
{
	receipt_note_discard(spool, run, NOTE);
}
