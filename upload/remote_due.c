#include "upload/remote_due.h"

#include <errno.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "evidence/layout.h"
#include "upload/s3/object.h"
#include "upload/stored_age.h"

/* Nothing is proven by a store that gives no dates. */
static struct proven_age age_in_store(struct store *store, int64_t came, int64_t age_then)
{
	const int64_t now = store_time(store);
	const int64_t age = clock_after(age_then, now != NEVER && came < now ? now - came : 0);

	return (struct proven_age){ age, age };
}

void remote_due_since(const struct sweep *sweep, struct store *store, int64_t date, int64_t limit,
		      struct due *due)
{
	sweep_judge(sweep, date, limit, age_in_store(store, date, 0), "the store's dates", due);
}

/* Returns 1 if one of this host's keys signed it, else 0, or -1. */
static int check_signature(const struct sweep *sweep, struct store *store, const struct item *item,
			   struct err *e)
{
	scoped_free char *list_key = store_key(store, item, "/", BUNDLE_SUMS);
	scoped_free char *signature_key = store_key(store, item, "/", BUNDLE_SIGNATURE);
	scoped_reply struct reply list = { 0 };
	scoped_reply struct reply signature = { 0 };

	if (object_read(store, list_key, NULL, BUNDLE_SUMS_MAX, &list, e) < 0 ||
	    object_read(store, signature_key, NULL, 4 * KIB, &signature, e) < 0)
		return e->code == ENOENT ? 0 : -1;
	return keyring_signer(&sweep->own_keys, list.text.data, list.text.len, signature.text.data,
			      signature.text.len) >= 0;
}

/* Returns 1 if it is this host's, else 0, or -1. Only an older version's export names no key. */
static int is_ours(const struct sweep *sweep, struct store *store, const struct item *item,
		   const json_t *manifest, const struct stored_age *given, struct err *e)
{
	const char *signer =
		given->signer[0] ? given->signer : json_get_text(manifest, "key_sha256");

	if (!sweep->own_keys.paths.count)
		return 0;
	return *signer ? keyring_find(&sweep->own_keys, signer) >= 0
		       : check_signature(sweep, store, item, e);
}

/* The operator's --trust-clock also vouches for the dates of what this host had stored by then. */
static int64_t age_at_upload(const struct sweep *sweep, const struct stored_age *given,
			     int64_t ended, int64_t came)
{
	const bool is_trusted = sweep->clocks.trusted && came / MILLISECOND <= sweep->clocks.origin;

	return is_trusted && came > ended ? came - ended : given->at_upload;
}

static int judge(const struct sweep *sweep, struct store *store, const struct item *item,
		 const json_t *manifest, const json_t *headers, struct due *due, struct err *e)
{
	const enum retention_class class = item_class(item, manifest);
	const int64_t ended = json_get_time(manifest, "ended", NEVER);
	const struct stored_age given = stored_age_read(headers);
	const int ours = is_ours(sweep, store, item, manifest, &given, e);
	const bool theirs_is_longer = !ours && given.limit > sweep->retention->ages[class];
	const int64_t limit = theirs_is_longer ? given.limit : sweep->retention->ages[class];
	struct object object;

	if (ours < 0)
		return -1;
	object_read_headers(headers, &object);
	if (object.legal_hold || object.locked_until > sweep->now) {
		TEXT_PUT(due->reason, "the store has it locked");
		return 0;
	}
	if (!ours && !given.has_limit) {
		TEXT_PUT(due->reason, "an older version on another host stored it and gave no age, "
				      "so only that host removes it");
		return 0;
	}
	TEXT_PUT(due->reason, "it ended %s, and %s is %s%s", clock_format_brief(ended).text,
		 storage_class_name(class), units_format_duration(limit).text,
		 theirs_is_longer ? " on its own host" : "");

	const int64_t age_then =
		ours ? age_at_upload(sweep, &given, ended, object.modified) : given.at_upload;

	sweep_judge(sweep, ended, limit, age_in_store(store, object.modified, age_then),
		    "the store's dates", due);
	return 0;
}

int remote_due_bundle(const struct sweep *sweep, struct store *store, const struct item *item,
		      struct due *due, struct err *e)
{
	scoped_free char *key = store_key(store, item, "/", BUNDLE_MANIFEST);
	scoped_reply struct reply reply = { 0 };

	*due = (struct due){ 0 };
	if (object_read(store, key, NULL, BUNDLE_MANIFEST_MAX, &reply, e) < 0)
		return -1;

	scoped_json json_t *manifest = json_loadb(reply.text.data, reply.text.len, 0, NULL);

	/* Under a prefix that extends ours, another class's or another host's name gets longer. */
	if (manifest && (!text_equal(json_get_text(manifest, "name"), item->name) ||
			 !text_equal(json_get_text(manifest, "run"), item->run.text))) {
		TEXT_PUT(due->reason, "it belongs to another prefix");
		return 0;
	}
	if (json_get_time(manifest, "ended", NEVER) == NEVER)
		return err_as(e, STATUS_FINDING, "its manifest in the store has no end time");
	return judge(sweep, store, item, manifest, reply.headers, due, e);
}
