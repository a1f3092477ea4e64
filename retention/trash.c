#include "retention/trash.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "core/mem.h"
#include "core/text.h"
#include "evidence/layout.h"
#include "evidence/outbox.h"
#include "evidence/receipt.h"

#define TRASH ".deleting-"

static char *guest_path(const struct spool *spool, const char *top, const char *name)
{
	return text_format("%s/%s/%s", spool->path, top, name);
}

/* Another cleanup may be at the same work, so what is gone already is no error. */
static int remove_entry(int dir, const char *name, int flags)
{
	return unlinkat(dir, name, flags) == 0 || errno == ENOENT ? 0 : -1;
}

static int remove_flat(int parent, const char *name)
{
	scoped_fd int dir = io_open_dir(parent, name);
	scoped_names struct names entries = { 0 };

	if (dir < 0 || io_list(dir, ".", &entries) < 0)
		return errno == ENOENT ? 0 : -1;
	for (size_t i = 0; i < entries.count; i++) {
		if (remove_entry(dir, entries.items[i], 0) < 0)
			return -1;
	}
	return remove_entry(parent, name, AT_REMOVEDIR);
}

static int remove_bundle(int guest, const char *name)
{
	scoped_fd int dir = io_open_dir(guest, name);
	scoped_names struct names entries = { 0 };

	if (dir < 0 || remove_entry(dir, BUNDLE_SIGNATURE, 0) < 0 ||
	    io_list(dir, ".", &entries) < 0)
		return errno == ENOENT || errno == ELOOP || errno == ENOTDIR ? 0 : -1;
	for (size_t i = 0; i < entries.count; i++) {
		if (remove_entry(dir, entries.items[i], 0) < 0 &&
		    (errno != EISDIR || remove_flat(dir, entries.items[i]) < 0))
			return -1;
	}
	return remove_entry(guest, name, AT_REMOVEDIR);
}

static int remove_receipt(void *context, const struct item *item, struct err *e)
{
	(void)e;
	receipt_remove(*(const struct spool *const *)context, item);
	return 0;
}

/* What is kept of an item outside its folder. Returns -1 with errno set. */
static int remove_belongings(const struct spool *spool, const struct item *item)
{
	scoped_free char *addenda = item_addenda_path(spool, item);
	scoped_free char *guest = io_parent(addenda);

	receipt_remove(spool, item);
	if (item->area != AREA_EVIDENCE)
		return 0;
	outbox_forget(spool, item);
	if (item_each_addendum(spool, item, remove_receipt, &spool, ERR_IGNORED) < 0 ||
	    io_remove_tree(AT_FDCWD, addenda) < 0)
		return -1;
	rmdir(guest);
	return 0;
}

int trash_put(const struct spool *spool, const struct item *item, struct err *e)
{
	scoped_free char *path = guest_path(spool, item_area_name(item->area), item->name);
	scoped_free char *hidden = text_format(TRASH "%s", item->run.text);
	scoped_fd int guest = io_open_dir(AT_FDCWD, path);

	if (guest >= 0 && renameat(guest, item->run.text, guest, hidden) == 0)
		return 0;
	/* The longer name can need a block. The signature goes first, so no rest looks whole. */
	if (!spool_means_full(errno) || remove_bundle(guest, item->run.text) < 0 ||
	    remove_belongings(spool, item) < 0)
		return err_set(e, errno, "cannot remove %s/%s", path, item->run.text);
	return 0;
}

static int empty_guest(const struct spool *spool, struct item item, struct err *e)
{
	scoped_free char *path = guest_path(spool, item_area_name(item.area), item.name);
	scoped_free char *receipts = guest_path(spool, SPOOL_RECEIPTS, item.name);
	scoped_fd int guest = io_open_dir(AT_FDCWD, path);
	scoped_names struct names entries = { 0 };
	size_t removed = 0;

	if (guest < 0 || io_list(guest, ".", &entries) < 0)
		return errno == ENOENT || errno == ELOOP || errno == ENOTDIR
			       ? 0
			       : err_set(e, errno, "cannot list %s", path);
	for (size_t i = 0; i < entries.count; i++) {
		const char *name = entries.items[i];

		if (!text_starts(name, TRASH) || !spool_is_id(name + strlen(TRASH)))
			continue;
		TEXT_PUT(item.run.text, "%s", name + strlen(TRASH));
		const bool is_gone = item_state(spool, &item) == ITEM_ABSENT;

		/* The renames are on the disk before the first file goes. */
		if ((!removed++ && fsync(guest) < 0) ||
		    (is_gone && remove_belongings(spool, &item) < 0) ||
		    remove_bundle(guest, name) < 0)
			return err_set(e, errno, "cannot remove %s/%s", path, name);
	}
	if (removed && removed == entries.count && rmdir(path) == 0)
		rmdir(receipts);
	return 0;
}

int trash_empty(const struct spool *spool, enum area area, struct err *e)
{
	scoped_names struct names guests = { 0 };
	struct item item = { .area = area };
	int result = spool_guests(spool, item_area_name(area), &guests, e);

	for (size_t i = 0; i < guests.count; i++) {
		TEXT_PUT(item.name, "%s", guests.items[i]);
		if (empty_guest(spool, item, e) < 0)
			result = -1;
	}
	return result;
}
