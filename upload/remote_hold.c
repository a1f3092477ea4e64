#include "upload/remote_hold.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/layout.h"
#include "upload/s3/listing.h"
#include "upload/s3/object.h"

/* Of a release, while other hosts keep placing and releasing holds on the same run. */
#define ROUNDS 8

struct walk {
	struct store *store;
	bool on;
	struct remote_hold *remote;
};

int remote_hold_lock(const struct spool *spool, struct err *e)
{
	scoped_free char *path = text_format("%s/" REMOTE_HOLD_LOCK, spool->path);
	scoped_fd int lock = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

	if (lock < 0 || TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)) < 0)
		return err_set(e, errno, "cannot lock %s", path);
	return io_take(&lock);
}

static int visit_object(void *context, const struct listed *entry, struct err *e)
{
	const struct walk *w = context;
	struct object object;
	const int present = entry->is_delete_marker
				    ? 0
				    : object_head(w->store, entry->key, entry->id, &object, e);

	if (present <= 0)
		return present;
	w->remote->objects++;
	w->remote->finished |= text_equal(entry->rest, BUNDLE_SUMS);
	w->remote->expires = clock_sooner(w->remote->expires, object.expires);
	if (object.legal_hold == w->on || (w->on && !w->remote->legal))
		return 0;
	return object_set_legal_hold(w->store, entry->key, entry->id, w->on, e);
}

static int visit_run(struct walk *w, const struct item *item, struct err *e)
{
	for (size_t area = 0; area < AREAS; area++) {
		const struct item part = item_in(item, (enum area)area);
		scoped_free char *prefix = store_key(w->store, &part, "/", "");

		if (listing_each_version(w->store, prefix, visit_object, w, e) < 0)
			return -1;
	}
	const struct item bundle = item_in(item, AREA_EVIDENCE);
	scoped_free char *addenda = store_key(w->store, &bundle, ITEM_ADDENDUM_INFIX, "");

	return listing_each_version(w->store, addenda, visit_object, w, e) < 0 ? -1 : 0;
}

int remote_hold_protect(struct store *store, const struct item *item, struct remote_hold *remote,
			struct err *e)
{
	*remote = (struct remote_hold){ .expires = NEVER };
	if (hold_markers_put_shared(store, item, &remote->legal, e) < 0)
		return -1;
	return visit_run(&(struct walk){ store, true, remote }, item, e);
}

int remote_hold_place(const struct spool *spool, struct store *store, const struct item *item,
		      struct remote_hold *remote, struct err *e)
{
	scoped_json json_t *note = hold_read(spool, item);
	bool legal = false;

	/* Or markers that stand again would pass for the whole of a repair that was cut off. */
	if (!text_equal(json_get_text(note, "store"), HOLD_PENDING) &&
	    hold_note_store(spool, item, HOLD_PENDING, e) < 0)
		return -1;
	if (hold_markers_put(store, item, note, &legal, e) < 0 ||
	    remote_hold_protect(store, item, remote, e) < 0)
		return err_wrap(e, "the store does not know of the hold yet");
	if (legal && !remote->legal)
		return err_as(e, STATUS_LATER, "another host is just releasing its own hold on it");
	return hold_note_store(spool, item, remote->legal ? HOLD_LEGAL : HOLD_MARKED, e);
}

/* Returns how many it removed, or -1. */
static int remove_markers(struct store *store, const struct hold_markers *markers,
			  const struct holder *holder, struct err *e)
{
	int removed = 0;

	for (size_t i = 0; i < markers->count; i++) {
		if (holder && !text_equal(markers->items[i].holder.id, holder->id))
			continue;
		if (hold_marker_remove(store, &markers->items[i], e) < 0)
			return -1;
		removed++;
	}
	return removed;
}

static int unprotect(struct store *store, const struct item *item,
		     const struct hold_markers *markers, struct err *e)
{
	struct remote_hold objects = { 0 };

	if (visit_run(&(struct walk){ store, false, &objects }, item, e) < 0)
		return -1;
	return remove_markers(store, markers, NULL, e) < 0 ? -1 : 0;
}

/* Makes the legal holds and the shared marker fit the holders, until those have stayed the same. */
static int settle(struct store *store, const struct item *item, struct hold_markers *markers,
		  struct err *e)
{
	if (hold_markers_read(store, item, markers, e) < 0)
		return -1;
	for (int round = 0; round < ROUNDS; round++) {
		const bool held = hold_markers_any_holder(markers);
		struct remote_hold remote = { 0 };
		struct err failure;
		const int result = held ? remote_hold_protect(store, item, &remote, &failure)
					: unprotect(store, item, markers, &failure);

		if (hold_markers_read(store, item, markers, e) < 0)
			return -1;
		/* Then a failure was only another host undoing what this one had just done. */
		if (held != (hold_markers_any_holder(markers) != NULL))
			continue;
		if (result < 0)
			*e = failure;
		if (result < 0 || held || !markers->count)
			return result;
	}
	return err_as(e, STATUS_LATER, "its markers in the store keep changing, or do not go");
}

int remote_hold_extend(const struct spool *spool, struct store *store, const struct item *item,
		       struct err *e)
{
	/* By the shared marker alone, since an uploader need not be allowed to list. */
	const int held = hold_markers_stand(store, item, &(struct holder){ "" }, e);

	if (held <= 0)
		return held;

	scoped_fd int lock = remote_hold_lock(spool, e);
	scoped_hold_markers struct hold_markers markers = { 0 };

	return lock < 0 ? -1 : settle(store, item, &markers, e);
}

int remote_hold_release(struct store *store, const struct item *item, const struct holder *holder,
			struct hold_markers *left, struct err *e)
{
	if (hold_markers_read(store, item, left, e) < 0)
		return -1;

	const bool is_left_over = left->count && !hold_markers_any_holder(left);
	const int removed = remove_markers(store, left, holder, e);

	if (removed < 0 || settle(store, item, left, e) < 0)
		return -1;
	return removed > 0 || is_left_over;
}
