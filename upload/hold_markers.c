#include "upload/hold_markers.h"

#include <errno.h>
#include <sys/utsname.h>

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "upload/s3/listing.h"
#include "upload/s3/object.h"

#define MARKER_MAX (64 * KIB)

/* holder is "" for the key that they share. */
static char *marker_key(const struct store *store, const struct item *item, const char *holder)
{
	const struct item run = item_in(item, AREA_EVIDENCE);

	return store_key(store, &run, *holder ? HOLD_MARKER_SUFFIX "." : HOLD_MARKER_SUFFIX,
			 holder);
}

/* rest follows the suffix. */
static bool is_marker_end(const char *rest)
{
	return !*rest || (*rest == '.' && hold_is_holder(rest + 1));
}

bool hold_marker_is_suffix(const char *rest)
{
	return text_starts(rest, HOLD_MARKER_SUFFIX) &&
	       is_marker_end(rest + strlen(HOLD_MARKER_SUFFIX));
}

static bool is_marker(const struct listed *entry)
{
	return !entry->is_delete_marker && is_marker_end(entry->rest);
}

struct marker_reading {
	struct store *store;
	struct hold_markers *markers;
};

static int read_marker(void *context, const struct listed *entry, struct err *e)
{
	const struct marker_reading *r = context;
	scoped_reply struct reply reply = { 0 };

	if (!is_marker(entry))
		return 0;
	if (entry->size <= MARKER_MAX &&
	    object_read(r->store, entry->key, entry->id, MARKER_MAX, &reply, e) < 0)
		return e->code == ENOENT ? 0 : -1;

	struct hold_marker marker = { text_copy(entry->key), text_copy(entry->id),
				      text_copy(json_get_text(reply.headers, "etag")),
				      .text = json_loadb(reply.text.data, reply.text.len, 0,
							 NULL) };

	if (*entry->rest)
		TEXT_PUT(marker.holder.id, "%s", entry->rest + 1);
	else if (!json_get_flag(marker.text, "shared"))
		marker.holder = hold_holder(marker.text);
	APPEND(r->markers->items, r->markers->count, marker);
	return 0;
}

int hold_markers_read(struct store *store, const struct item *item, struct hold_markers *markers,
		      struct err *e)
{
	scoped_free char *prefix = marker_key(store, item, "");

	hold_markers_free(markers);
	return listing_each_version(store, prefix, read_marker,
				    &(struct marker_reading){ store, markers }, e);
}

const struct hold_marker *hold_markers_any_holder(const struct hold_markers *markers)
{
	for (size_t i = 0; i < markers->count; i++) {
		if (markers->items[i].holder.id[0])
			return &markers->items[i];
	}
	return NULL;
}

void hold_markers_free(struct hold_markers *markers)
{
	for (size_t i = 0; i < markers->count; i++) {
		free(markers->items[i].key);
		free(markers->items[i].version);
		free(markers->items[i].etag);
		json_decref(markers->items[i].text);
	}
	free(markers->items);
	*markers = (struct hold_markers){ 0 };
}

static int stop_at_marker(void *context, const struct listed *entry, struct err *e)
{
	(void)context, (void)e;
	return is_marker(entry);
}

int hold_markers_exist(struct store *store, const struct item *item, struct err *e)
{
	scoped_free char *prefix = marker_key(store, item, "");

	return listing_each_version(store, prefix, stop_at_marker, NULL, e);
}

int hold_markers_stand(struct store *store, const struct item *item, const struct holder *holder,
		       struct err *e)
{
	scoped_free char *own = marker_key(store, item, holder->id);
	scoped_free char *shared = marker_key(store, item, "");
	struct object object;
	const int present = object_head(store, own, NULL, &object, e);

	return present <= 0 ? present : object_head(store, shared, NULL, &object, e);
}

/*
 * A marker is where the legal hold is tried first: a store that does not know that request might
 * take it for a new object, and must not get the chance with evidence.
 */
static int protect(struct store *store, const char *key, bool *legal, struct err *e)
{
	struct object marker = { 0 };

	if (object_head(store, key, NULL, &marker, e) < 0)
		return -1;
	*legal = marker.legal_hold ||
		 (marker.versioned && object_set_legal_hold(store, key, NULL, true, e) == 0);
	return *legal || !marker.versioned || e->code == ENOTSUP || e->code == EINVAL ? 0 : -1;
}

static struct s3_request put_of(const char *key, const struct body *body)
{
	return (struct s3_request){ "PUT", key, NULL,
				    json_build("{ss}", "content-type", "application/json"), body };
}

int hold_markers_put(struct store *store, const struct item *item, const json_t *note, bool *legal,
		     struct err *e)
{
	struct utsname host = { 0 };

	uname(&host);
	scoped_free char *key = marker_key(store, item, hold_holder(note).id);
	scoped_json json_t *marker =
		json_build("{ss ss so}", "reason", json_get_text(note, "reason"), "time",
			   json_get_text(note, "time"), "host", json_text(host.nodename));
	scoped_free char *text = json_pretty(marker);
	const struct body body = body_of_text(text);

	return store_call(store, put_of(key, &body), NULL, e) < 0 ? -1
								  : protect(store, key, legal, e);
}

int hold_markers_put_shared(struct store *store, const struct item *item, bool *legal,
			    struct err *e)
{
	scoped_free char *key = marker_key(store, item, "");
	const struct body body = body_of_text("{\"shared\": true}\n");
	struct object object;
	const int present = object_head(store, key, NULL, &object, e);

	if (present < 0 ||
	    (!present && object_create(store, put_of(key, &body), e) < 0 && e->code != EEXIST))
		return -1;
	return protect(store, key, legal, e);
}

int hold_marker_remove(struct store *store, const struct hold_marker *marker, struct err *e)
{
	struct object object;
	const int present = object_head(store, marker->key, marker->version, &object, e);

	if (present <= 0)
		return present;
	/* An older version has written its own hold over it since it was read. */
	if (*marker->etag && !text_equal(marker->etag, object.etag))
		return 0;
	if (object.legal_hold &&
	    object_set_legal_hold(store, marker->key, marker->version, false, e) < 0)
		return -1;
	return object_delete(store, marker->key, marker->version, e) < 0 ? -1 : 0;
}
