#include "upload/remote_hold.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/hold.h"
#include "evidence/layout.h"
#include "upload/s3/listing.h"
#include "upload/s3/object.h"

struct walk {
	struct store *store;
	bool on;
	struct remote_hold *remote;
};

int remote_hold_lock(const struct spool *spool, struct err *e)
{
	scoped_free char *path = text_format("%s/holds.lock", spool->path);
	scoped_fd int lock = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

	if (lock < 0 || TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)) < 0)
		return err_set(e, errno, "cannot lock %s", path);
	return io_take(&lock);
}

static char *marker_key(const struct store *store, const struct item *item)
{
	const struct item run = item_in(item, AREA_EVIDENCE);

	return store_key(store, &run, HOLD_MARKER_SUFFIX, "");
}

/* Read back into object, since a store may say yes and do nothing. */
static int set_legal_hold(struct store *store, const char *key, const char *version, bool on,
			  struct object *object, struct err *e)
{
	scoped_free char *xml =
		text_format("<LegalHold><Status>%s</Status></LegalHold>", on ? "ON" : "OFF");

	if (object_configure(store, key, version, "legal-hold", xml, NULL, e) < 0 ||
	    object_head(store, key, version, object, e) < 0)
		return -1;
	return object->legal_hold == on
		       ? 0
		       : err_set(e, ENOTSUP, "the store ignored the legal hold on %s", key);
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
	return set_legal_hold(w->store, entry->key, entry->id, w->on, &object, e);
}

static int visit_run(struct walk *w, const struct item *item, struct err *e)
{
	for (size_t area = 0; area < AREAS; area++) {
		const struct item part = item_in(item, (enum area)area);
		scoped_free char *prefix = store_key(w->store, &part, "/", "");

		if (listing_each_version(w->store, prefix, visit_object, w, e) < 0)
			return -1;
	}
	return 0;
}

/*
 * The marker is where the legal hold is tried first: a store that does not know that request
 * might take it for a new object, and must not get the chance with evidence.
 */
static int place_marker(struct store *store, const char *key, const json_t *note, bool *legal,
			struct err *e)
{
	scoped_free char *text = json_pretty(note);
	const struct body body = body_of_text(text);
	json_t *headers = json_build("{ss}", "content-type", "application/json");
	const struct s3_request put = { "PUT", key, NULL, headers, &body };
	struct object marker = { 0 };

	if (store_call(store, put, NULL, e) < 0 || object_head(store, key, NULL, &marker, e) < 0)
		return -1;
	*legal = marker.versioned && set_legal_hold(store, key, NULL, true, &marker, e) == 0;
	return *legal || !marker.versioned || e->code == ENOTSUP || e->code == EINVAL ? 0 : -1;
}

int remote_hold_place(const struct spool *spool, struct store *store, const struct item *item,
		      struct remote_hold *remote, struct err *e)
{
	scoped_free char *key = marker_key(store, item);
	scoped_json json_t *note = hold_read(spool, item);
	scoped_json json_t *marker = json_build("{ss ss}", "reason", json_get_text(note, "reason"),
						"time", json_get_text(note, "time"));
	struct walk walk = { store, true, remote };

	*remote = (struct remote_hold){ .expires = NEVER };
	if (place_marker(store, key, marker, &remote->legal, e) < 0 ||
	    visit_run(&walk, item, e) < 0)
		return err_wrap(e, "the store does not know of the hold yet");
	return hold_note_store(spool, item, remote->legal ? HOLD_LEGAL : HOLD_MARKED, e);
}

static int remove_marker(void *context, const struct listed *entry, struct err *e)
{
	const struct walk *w = context;

	if (*entry->rest || entry->is_delete_marker)
		return 0;
	return visit_object(context, entry, e) < 0 ||
			       object_delete(w->store, entry->key, entry->id, e) < 0
		       ? -1
		       : 0;
}

int remote_hold_release(struct store *store, const struct item *item, struct err *e)
{
	scoped_free char *key = marker_key(store, item);
	struct remote_hold objects = { 0 };
	struct remote_hold markers = { 0 };

	if (visit_run(&(struct walk){ store, false, &objects }, item, e) < 0 ||
	    listing_each_version(store, key, remove_marker,
				 &(struct walk){ store, false, &markers }, e) < 0)
		return -1;
	return markers.objects > 0;
}
