#include "upload/remote_expiry.h"

#include <errno.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "evidence/hold.h"
#include "evidence/index_file.h"
#include "evidence/layout.h"
#include "evidence/progress.h"
#include "upload/catalog.h"
#include "upload/index_store.h"
#include "upload/remote_due.h"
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
	if (text_equal(file, BUNDLE_SUMS))
		return 0;
	return text_equal(file, BUNDLE_MANIFEST) ? 2 : 1;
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

static int delete_turn(const struct remote_expiry *x, const struct expired_key *expired,
		       size_t prefix_len, int turn, struct err *e)
{
	for (size_t i = expired->keys.count; i-- > 0;) {
		if (turn_of(expired->keys.items[i] + prefix_len) == turn &&
		    delete_key(x, expired->keys.items[i], expired->versions.items[i], e) < 0)
			return -1;
	}
	return 0;
}

static int put_list_back(const struct remote_expiry *x, const struct item *item,
			 const struct buffer *list, struct err *e)
{
	scoped_free char *key = store_key(x->store, item, "/", BUNDLE_SUMS);
	const struct body body = body_of_text(list->data);
	json_t *headers = json_build("{ss ss}", OBJECT_HASH_HEADER, body.sha256.hex, "content-type",
				     "application/octet-stream");

	if (store_call(x->store, (struct s3_request){ "PUT", key, NULL, headers, &body }, NULL, e) <
	    0)
		return err_wrap(e, "cannot put its " BUNDLE_SUMS " back for a hold that came late");
	return 0;
}

/*
 * Another host may place a hold at any time. It writes its marker and then looks for the list; this
 * deletes the list and then looks for markers. So a host that has seen the list keeps the bundle.
 * Returns 1 if that happened.
 */
static int delete_list(const struct remote_expiry *x, const struct item *item,
		       const struct expired_key *expired, size_t prefix_len,
		       const struct buffer *list, struct err *e)
{
	struct remote_hold remote;
	struct err refusal;
	const int deleted = delete_turn(x, expired, prefix_len, turn_of(BUNDLE_SUMS), &refusal);
	const int held = hold_markers_exist(x->store, item, e);

	if (held && list->len && deleted == 0 && put_list_back(x, item, list, e) < 0)
		return -1;
	if (held)
		return held < 0 || remote_hold_protect(x->store, item, &remote, e) < 0 ? -1 : 1;
	if (deleted < 0)
		*e = refusal;
	return deleted;
}

/* Returns 1 if a hold came just in time. */
static int delete_bundle(const struct remote_expiry *x, const struct item *item,
			 const struct buffer *list, struct err *e)
{
	scoped_free char *prefix = store_key(x->store, item, "/", "");
	struct expired_key expired = { 0 };
	int result = listing_each_version(x->store, prefix, add_expired_key, &expired, e);

	if (result == 0)
		result = delete_list(x, item, &expired, strlen(prefix), list, e);
	for (int turn = turn_of(BUNDLE_SUMS) + 1; !result && turn <= turn_of(BUNDLE_MANIFEST);
	     turn++)
		result = delete_turn(x, &expired, strlen(prefix), turn, e);
	names_free(&expired.keys);
	names_free(&expired.versions);
	return result;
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

static int remove_bundle(const struct remote_expiry *x, const struct item *item,
			 struct sweep_entry record, struct err *e)
{
	scoped_free char *key = store_key(x->store, item, "/", BUNDLE_SUMS);
	scoped_reply struct reply list = { 0 };
	const bool has_list = object_read(x->store, key, NULL, BUNDLE_SUMS_MAX, &list, e) == 0;

	if (!has_list && e->code != ENOENT)
		return -1;
	if (!has_list)
		buffer_clear(&list.text);

	const struct digest hash = digest_of(list.text.data, list.text.len);

	record.sha256 = has_list ? hash.hex : NULL;
	if (sweep_remove(x->sweep, &record, e) < 0 || sweep_sync(x->sweep, e) < 0)
		return -1;

	const int held = x->sweep->dry_run ? 0 : delete_bundle(x, item, &list.text, e);

	if (held > 0)
		log_line("%s stays in the store after all: another host has just held it",
			 record.what);
	return held < 0 ? -1 : 0;
}

static int expire_bundle(const struct remote_expiry *x, const struct stored *stored, struct err *e)
{
	const struct item *item = &stored->item;
	const struct item_text what = item_format(item);
	const char *kept_for = obstacle(x, stored);
	struct due due = { 0 };
	struct sweep_entry record = { true, what.text, kept_for ? kept_for : due.reason,
				      stored->bytes, NULL };

	if (!kept_for && remote_due_bundle(x->sweep, x->store, item, &due, e) < 0)
		return -1;
	if (!due.is_due && !due.is_disputed) {
		sweep_keep(x->sweep, &record, STATUS_OK);
		return 0;
	}

	scoped_fd int lock = x->sweep->dry_run ? -1 : remote_hold_lock(x->sweep->spool, e);

	if (lock < 0 && !x->sweep->dry_run)
		return -1;

	/* Asked last: the listing may be old by now, and an export's markers are not in it. */
	const int held =
		hold_exists(x->sweep->spool, item) ? 1 : hold_markers_exist(x->store, item, e);

	if (held < 0)
		return -1;
	if (!held && due.is_due)
		return remove_bundle(x, item, record, e);
	if (held)
		record.reason = "it is held";
	sweep_keep_young(x->sweep, &record, !held);
	return 0;
}

static int on_bundle(void *context, const struct stored *stored, struct err *e)
{
	return expire_bundle(context, stored, e) < 0
		       ? go_on(context, item_format(&stored->item).text, e)
		       : 0;
}

static int remove_key(const struct remote_expiry *x, const struct listed *entry,
		      const struct sweep_entry *record, struct err *e)
{
	if (sweep_remove(x->sweep, record, e) < 0)
		return -1;
	return !x->sweep->dry_run && delete_key(x, entry->key, entry->id, e) < 0
		       ? go_on(x, entry->key, e)
		       : 0;
}

static int on_sample(void *context, const struct listed *entry, struct err *e)
{
	const struct remote_expiry *x = context;
	const int64_t age = x->sweep->retention->samples_remote;
	struct due due;
	const struct sweep_entry record = { true, entry->key, due.reason, entry->size,
					    entry->rest };

	if (strlen(entry->rest) != DIGEST_HEX_LEN || !digest_is_hex(entry->rest) ||
	    entry->is_delete_marker)
		return 0;
	TEXT_PUT(due.reason, "it came %s, and samples_remote is %s",
		 clock_format_brief(entry->time).text, units_format_duration(age).text);
	remote_due_since(x->sweep, x->store, entry->time, age, &due);
	if (!due.is_due) {
		sweep_keep_young(x->sweep, &record, due.is_disputed);
		return 0;
	}
	return remove_key(x, entry, &record, e);
}

static int on_index(void *context, const struct listed *entry, struct err *e)
{
	const struct remote_expiry *x = context;
	struct item item;
	struct due due;
	const struct sweep_entry record = { true, entry->key, due.reason, entry->size };

	if (!text_ends(entry->rest, INDEX_SUFFIX) || !index_name_parse(entry->rest, &item) ||
	    entry->is_delete_marker)
		return 0;
	if (index_store_due(x->sweep, x->store, entry->key, &item, entry->time, &due, e) < 0)
		return go_on(x, entry->key, e);
	if (due.is_disputed)
		sweep_keep_young(x->sweep, &record, true);
	if (!due.is_due)
		return 0;
	return remove_key(x, entry, &record, e);
}

static int on_upload(void *context, const struct listed *entry, struct err *e)
{
	const struct remote_expiry *x = context;
	struct item item;
	const char *rest = item_parse_key(entry->rest, x->area, &item);
	struct due due = { .reason = "these are the parts of an abandoned upload" };
	const struct sweep_entry record = { true, entry->key, due.reason };

	if (!rest || *rest != '/' || !layout_is_path(rest + 1))
		return 0;
	remote_due_since(x->sweep, x->store, entry->time, STORAGE_ABANDONED_DAYS * DAY, &due);
	if (due.is_disputed)
		sweep_keep_young(x->sweep, &record, true);
	if (!due.is_due)
		return 0;
	if (sweep_remove(x->sweep, &record, e) < 0)
		return -1;
	return !x->sweep->dry_run && object_abort_upload(x->store, entry->key, entry->id, e) < 0
		       ? go_on(x, entry->key, e)
		       : 0;
}

int remote_expiry_run(struct sweep *sweep, struct store *store, struct err *e)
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
	if (listing_each_version(store, store->settings->samples_prefix, on_sample, &x, e) < 0)
		return -1;
	return listing_each_version(store, store->settings->index_prefix, on_index, &x, e) < 0
		       ? -1
		       : sweep_sync(sweep, e);
}
