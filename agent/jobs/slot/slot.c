#include "agent/jobs/slot/slot.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"

#define RECORD_MAX (4 * MIB)

json_t *slot_read_record(const struct spool *spool, const char *name)
{
	scoped_free char *path = job_record_path(spool, name);

	return json_read_at(AT_FDCWD, path, RECORD_MAX);
}

static int open_log(struct slot *slot, struct err *e)
{
	io_close(&slot->log);
	slot->log = openat(slot->lock.dir, SLOT_LOG,
			   O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
	return slot->log < 0 ? err_set(e, errno, "cannot write in %s", slot->lock.path) : 0;
}

int slot_take(struct slot *slot, const struct config *config, const struct spool *spool,
	      const char *name, struct err *e)
{
	*slot = (struct slot){ config, spool, .log = -1 };
	TEXT_PUT(slot->name, "%s", name);
	const int taken = job_lock_take(&slot->lock, spool, name, e);

	if (taken <= 0)
		return taken;
	slot->record = slot_read_record(spool, name);
	if (!slot->record && errno == ENOENT)
		return slot_clear(slot, e) < 0 ? -1 : 1;
	slot->job = json_object_get(slot->record, "job");
	if (!json_is_object(slot->job))
		return err_set(e, slot->record ? EBADMSG : errno, "cannot read %s/" JOB_RECORD,
			       slot->lock.path);
	return open_log(slot, e) < 0 ? -1 : 1;
}

int slot_begin(struct slot *slot, json_t *record, struct err *e)
{
	slot->record = record;
	slot->job = json_object_get(record, "job");
	return open_log(slot, e) < 0 ? -1 : slot_save(slot, e);
}

int slot_save(const struct slot *slot, struct err *e)
{
	scoped_free char *text = json_line(slot->record);

	if (io_replace(slot->lock.dir, JOB_RECORD, text, 0600, true) < 0)
		return err_set(e, errno, "cannot write %s/" JOB_RECORD, slot->lock.path);
	return 0;
}

char *slot_path(const struct slot *slot, const char *file)
{
	return io_absolute(slot->lock.path, file);
}

int slot_make_file(const struct slot *slot, const char *file, struct err *e)
{
	const int fd = openat(slot->lock.dir, file, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	return fd < 0 ? err_set(e, errno, "cannot make %s/%s", slot->lock.path, file) : fd;
}

void slot_log(const struct slot *slot, const char *fmt, ...)
{
	char line[8192];

	FORMAT_INTO(line, fmt);
	if (dprintf(slot->log, "%s\n", line) < 0)
		log_line("cannot write %s/" SLOT_LOG ": %s", slot->lock.path, strerror(errno));
}

int slot_clear(struct slot *slot, struct err *e)
{
	scoped_names struct names files = { 0 };
	int result = io_list(slot->lock.dir, ".", &files);

	for (size_t i = 0; i < files.count && result == 0; i++) {
		if (!text_equal(files.items[i], JOB_RECORD) &&
		    !text_equal(files.items[i], RUN_LOCK_FILE))
			result = io_remove_tree(slot->lock.dir, files.items[i]);
	}
	if (result < 0 || io_remove_tree(slot->lock.dir, JOB_RECORD) < 0)
		return err_set(e, errno, "cannot empty %s", slot->lock.path);
	json_decref(slot->record);
	slot->record = slot->job = NULL;
	return 0;
}

void slot_release(struct slot *slot)
{
	if (slot->lock.path)
		io_close(&slot->log);
	run_lock_release(&slot->lock);
	json_decref(slot->record);
	*slot = (struct slot){ 0 };
}
