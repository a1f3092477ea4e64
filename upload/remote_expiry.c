#include "upload/remote_expiry.h"

#include <errno.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "evidence/hold.h"
#include "evidence/layout.h"
#include "evidence/progress.h"
#include "upload/catalog.h"
#include "upload/remote_hold.h"
#include "upload/s3/listing.h"
#include "upload/s3/object.h"

struct remote_expiry {
	struct sweep *sweep;
	struct store *store;
	enum area area;
};

/* Keys and versions, side by side. */
struct expired_key {
	struct names keys;
	struct names versions;
};

static int go_on(const struct remote_expiry *x, const char *what, struct err *e)
{
	if (store_is_halted(x->store, e))
		return -1;
	err_wrap(e, "%s", what);
	sweep_complain(x->sweep, e);
	return 0;
}

static int add_expired_key(void *context, const struct listed *entry, struct err *e)
{
	struct expired_key *expired = context;

	(void)e;
	if (layout_is_path(entry->rest)) {
		names_add(&expired->keys, entry->key);
		names_add(&expired->versions, entry->id);
	}
	return 0;
}

/* Without its list it no longer looks finished, and with its manifest its age is still known. */
static int turn_of(const char *file)
{
	return text_equal(file, BUNDLE_SUMS) ? 0 : text_equal(file, BUNDLE_MANIFEST) ? 2 : 1;
}

static int delete_key(const struct remote_expiry *x, const char *key, const char *version,
		      struct err *e)
{
	const int hidden = object_delete(x->store, key, version, e);

	if (hidden > 0)
		return err_set(e, 0,
			       "the store only hid it, and this key may not list its versions; use "
			       "'tapwitness lifecycle apply'");
	return hidden;
}

static int delete_bundle(const struct remote_expiry *x, const struct item *item, struct err *e)
{
	scoped_free char *prefix = store_key(x->store, item, "/", "");
	struct expired_key expired = { 0 };
	int result = listing_each_version(x->store, prefix, add_expired_key, &expired, e);

	for (int turn = 0; turn <= turn_of(BUNDLE_MANIFEST); turn++) {
		for (size_t i = expired.keys.count; result == 0 && i-- > 0;) {
			if (turn_of(expired.keys.items[i] + strlen(prefix)) == turn)
				result = delete_key(x, expired.keys.items[i],
						    expired.versions.items[i], e);
		}
	}
	names_free(&expired.keys);
	names_free(&expired.versions);
	return result;
}

static int head_of(const struct remote_expiry *x, const struct item *item, const char *separator,
		   const char *rest, struct object *object, struct err *e)
{
	scoped_free char *key = store_key(x->store, item, separator, rest);

	*object = (struct object){ 0 };
	return object_head(x->store, key, NULL, object, e);
}

/* Gives the reason either way, and returns 1 if its time is up. */
static int is_due(const struct remote_expiry *x, const struct item *item, struct buffer *reason,
		  struct err *e)
{
	scoped_free char *key = store_key(x->store, item, "/", BUNDLE_MANIFEST);
	scoped_reply struct reply reply = { 0 };
	struct object object;

	if (object_read(x->store, key, NULL, BUNDLE_MANIFEST_MAX, &reply, e) < 0)
		return -1;

	scoped_json json_t *manifest = json_loadb(reply.text.data, reply.text.len, 0, NULL);
	const enum retention_class class = item_class(item, manifest);
	const int64_t age = x->sweep->retention->ages[class];
	const int64_t ended = json_get_time(manifest, "ended", NEVER);

	/* Under a prefix that extends ours, another class's or another host's name gets longer. */
	if (manifest && (!text_equal(json_get_text(manifest, "name"), item->name) ||
			 !text_equal(json_get_text(manifest, "run"), item->run.text))) {
		buffer_text(reason, "it belongs to another prefix");
		return 0;
	}
	if (ended == NEVER)
		return err_as(e, STATUS_FINDING, "its manifest in the store has no end time");
	object_read_headers(reply.headers, &object);
	if (object.legal_hold || object.locked_until > x->sweep->now) {
		buffer_text(reason, "the store has it locked");
		return 0;
	}
	buffer_format(reason, "it ended %s, and %s is %s", clock_format_brief(ended).text,
		      storage_class_name(class), units_format_duration(age).text);
	return clock_after(ended, age) <= x->sweep->now;
}

/* Spares a request for each bundle whose run did not even start long enough ago. */
static bool is_young(const struct remote_expiry *x, const struct item *item)
{
	const int64_t *ages = x->sweep->retention->ages;
	const int64_t shortest = item->area == AREA_EXPORTS
					 ? ages[CLASS_EXPORT]
					 : clock_sooner(ages[CLASS_RAW], ages[CLASS_FAILED]);

	return clock_after(spool_id_time(&item->run), shortest) > x->sweep->now;
}

static const char *obstacle(const struct remote_expiry *x, const struct stored *stored)
{
	if (stored->held || hold_exists(x->sweep->spool, &stored->item))
		return "it is held";
	if (!stored->has_manifest || progress_exists(x->sweep->spool, &stored->item))
		return "its upload is not finished";
	return is_young(x, &stored->item) ? "its time is not up" : NULL;
}

static int expire_bundle(const struct remote_expiry *x, const struct stored *stored, struct err *e)
{
	const struct item run = item_in(&stored->item, AREA_EVIDENCE);
	const struct item_text what = item_format(&stored->item);
	struct sweep_entry record = { true, what.text, obstacle(x, stored), stored->bytes, NULL };
	scoped_buffer struct buffer reason = { 0 };
	struct object object;
	const int due = record.reason ? 0 : is_due(x, &stored->item, &reason, e);
	const bool deletes = due > 0 && !x->sweep->dry_run;
	scoped_fd int lock = deletes ? remote_hold_lock(x->sweep->spool, e) : -1;

	if (deletes && lock < 0)
		return -1;

	/* Asked last: the listing may be old by now, and an export's marker is not in it. */
	const int held = due <= 0 ? 0
			 : hold_exists(x->sweep->spool, &run)
				 ? 1
				 : head_of(x, &run, HOLD_MARKER_SUFFIX, "", &object, e);

	if (due < 0 || held < 0)
		return -1;
	record.reason = held ? "it is held" : record.reason ? record.reason : reason.data;
	if (!due || held) {
		sweep_keep(x->sweep, &record, STATUS_OK);
		return 0;
	}
	if (head_of(x, &stored->item, "/", BUNDLE_SUMS, &object, e) < 0)
		return -1;
	record.sha256 = digest_is_hex(object.claimed_hash.hex) ? object.claimed_hash.hex : NULL;
	if (sweep_remove(x->sweep, &record, e) < 0 || sweep_sync(x->sweep, e) < 0)
		return -1;
	return x->sweep->dry_run ? 0 : delete_bundle(x, &stored->item, e);
}

static int on_bundle(void *context, const struct stored *stored, struct err *e)
{
	return expire_bundle(context, stored, e) < 0
		       ? go_on(context, item_format(&stored->item).text, e)
		       : 0;
}

static int on_sample(void *context, const struct listed *entry, struct err *e)
{
	const struct remote_expiry *x = context;
	const int64_t age = x->sweep->retention->samples_remote;
	scoped_free char *reason =
		text_format("it came %s, and samples_remote is %s",
			    clock_format_brief(entry->time).text, units_format_duration(age).text);
	const struct sweep_entry record = { true, entry->key, reason, entry->size, entry->rest };

	if (strlen(entry->rest) != DIGEST_HEX_LEN || !digest_is_hex(entry->rest) ||
	    entry->is_delete_marker)
		return 0;
	if (clock_after(entry->time, age) > x->sweep->now) {
		sweep_keep(x->sweep, &record, STATUS_OK);
		return 0;
	}
	if (sweep_remove(x->sweep, &record, e) < 0)
		return -1;
	return !x->sweep->dry_run && delete_key(x, entry->key, entry->id, e) < 0
		       ? go_on(x, entry->key, e)
		       : 0;
}

static int on_upload(void *context, const struct listed *entry, struct err *e)
{
	const struct remote_expiry *x = context;
	struct item item;
	const char *rest = item_parse(entry->rest, x->area, &item);

	if (!rest || *rest != '/' || !layout_is_path(rest + 1) ||
	    clock_after(entry->time, STORAGE_ABANDONED_DAYS * DAY) > x->sweep->now)
		return 0;
	if (sweep_remove(x->sweep,
			 &(struct sweep_entry){ true, entry->key,
						"these are the parts of an abandoned upload" },
			 e) < 0)
		return -1;
	return !x->sweep->dry_run && object_abort_upload(x->store, entry->key, entry->id, e) < 0
		       ? go_on(x, entry->key, e)
		       : 0;
}

int expiry_run(struct sweep *sweep, struct store *store, struct err *e)
{
	struct remote_expiry x = { sweep, store, AREA_EVIDENCE };

	for (size_t area = 0; area < AREAS; area++) {
		x.area = (enum area)area;
		if (catalog_each(store, x.area, NULL, on_bundle, &x, e) < 0)
			return -1;
		if (listing_each(store, LIST_UPLOADS, store_prefix(store, x.area), on_upload, &x,
				 e) < 0 &&
		    e->code != ENOTSUP && go_on(&x, "cannot look for abandoned parts", e) < 0)
			return -1;
	}
	return listing_each_version(store, store->settings->samples_prefix, on_sample, &x, e) < 0
		       ? -1
		       : sweep_sync(sweep, e);
}
