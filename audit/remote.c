/*
 * A host stores its bundles and then its ledger, so the ledgers are listed first: each run that
 * they call sealed must then be in the listing of the bundles. The other way round, a bundle may be
 * ahead of its ledger for as long as an upload takes, which is no finding until LEDGER_DELAY_MAX is
 * over.
 */
#include <inttypes.h>

#include "audit/audit.h"
#include "audit/kept_heads.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/layout.h"
#include "upload/catalog.h"
#include "upload/ledger_store.h"
#include "upload/s3/object.h"

#define LEDGER_DELAY_MAX DAY

struct stored_run {
	struct item run;
	uint64_t files;
	int64_t changed;
	bool finished;
	struct ledger_chain *chain; /* these two are NULL unless a ledger calls it sealed */
	const struct run_record *record;
};

struct remote_audit {
	struct local_audit *local;
	const struct audit *audit;
	struct store *store;
	struct audit_result *result;
	char *location;
	struct ledger_head
		*kept; /* from before the listing: the receipts', and then earlier audits' */
	size_t kept_count;
	size_t receipt_count;
	uint64_t read_until; /* objects up to this line are passed over */
	struct map chains;   /* by id */
	struct map stored;   /* by "NAME/RUN-ID", to struct stored_run */
	const struct stored_run **finished;
	size_t finished_count;
	pthread_mutex_t lock; /* of the result and the chains, while bundles are read */
};

static struct ledger_chain *chain_for(struct remote_audit *a, const char *id)
{
	bool fresh;
	struct ledger_chain *chain = map_add_text(&a->chains, id, &fresh);

	if (fresh)
		chain_init(chain, id, a->audit->ring);
	return chain;
}

static bool is_strangers(const struct ledger_chain *chain)
{
	return chain->has_unknown_key && !chain->last.seq;
}

static void keep_head(void *context, const struct ledger_head *head, const char *location)
{
	struct remote_audit *a = context;

	if (text_equal(location, a->location))
		APPEND(a->kept, a->kept_count, *head);
}

static int add_object(void *context, const struct ledger_object *object, struct err *e)
{
	struct remote_audit *a = context;
	struct ledger_chain *chain = chain_for(a, object->head.id);
	scoped_reply struct reply stamp = { 0 };
	int result = 0;

	if (object->head.seq <= a->read_until)
		return 0;
	if (!object->is_stamp)
		result = ledger_store_read(a->store, object->key, chain_add_line, chain, e);
	else if (a->audit->trust)
		result = object_read(a->store, object->key, NULL, STAMP_MAX, &stamp, e);
	if (result < 0 && store_is_halted(a->store, e))
		return -1;
	if (result < 0)
		audit_add_for_ledger(a->result, AUDIT_UNCHECKED, chain->id, "%s: %s", object->key,
				     e->text);
	else if (object->is_stamp)
		chain_add_stamp(chain, &object->head, &stamp.text, a->audit->trust);
	else
		chain_note_head(chain, &object->head, "the name of a piece");
	return 0;
}

static int add_stored(void *context, const struct stored *stored, struct err *e)
{
	struct remote_audit *a = context;

	(void)e;
	if (!stored->item.addendum)
		*(struct stored_run *)map_add_text(&a->stored, item_format(&stored->item).text,
						   NULL) =
			(struct stored_run){ stored->item, stored->files, stored->changed,
					     stored->finished };
	return 0;
}

/* This host's own ledger may have stated a shorter age that is not stored yet. */
static bool may_be_gone(const struct remote_audit *a, const struct ledger_chain *chain,
			const struct run_record *r, int64_t from)
{
	const struct ledger_chain *own = &a->local->chain;
	const int64_t configured = a->audit->retention->ages[r->failed ? CLASS_FAILED : CLASS_RAW];
	const bool own_is_later =
		text_equal(own->id, chain->id) && own->age_count > chain->age_count;

	return clock_after(from, chain_shortest_age(own_is_later ? own : chain, r, configured)) <=
	       clock_wall();
}

/* Retention had deleted it before its host came to this store. */
static bool is_from_before_store(const struct ledger_chain *chain, const struct run_record *r)
{
	return r->deleted && r->deleted < chain->store_since;
}

/* A guest's dead run is salvaged before its next one is armed. */
static void find_last_sealed(const struct ledger_chain *chain, struct map *last)
{
	map_each(&chain->runs, const struct run_record, r) {
		struct run_record *latest = map_add_text(last, r->run.name, NULL);

		if (r->is_sealed && r->armed > latest->armed)
			*latest = *r;
	}
}

/* Both must say so, since a line that was pending is signed late, and a clock can be set back. */
static bool was_armed_after(const struct run_record *r, const struct run_record *other)
{
	return r->armed > other->armed && r->armed_at > other->armed_at;
}

static void judge_ledger_runs(struct remote_audit *a, struct ledger_chain *chain)
{
	struct map last_sealed = { sizeof(struct run_record) };
	uint64_t *counts = a->result->counts;

	find_last_sealed(chain, &last_sealed);
	map_each(&chain->runs, const struct run_record, r) {
		struct stored_run *stored = map_find_text(&a->stored, item_format(&r->run).text);
		const struct run_record *latest = map_find_text(&last_sealed, r->run.name);

		if (r->has_two_hashes)
			audit_add_for_run(a->result, AUDIT_REPLACED, chain->id, &r->run,
					  "was replaced: the ledger has two hashes for it");
		if (r->is_sealed && stored && stored->finished) {
			stored->chain = chain;
			stored->record = r;
		} else if (r->is_sealed &&
			   (is_from_before_store(chain, r) || may_be_gone(a, chain, r, r->ended))) {
			counts[COUNT_EXPIRED]++;
		} else if (r->is_sealed) {
			audit_add_for_run(a->result, AUDIT_REMOVED, chain->id, &r->run,
					  "is not in the store, though its time is not up; it was "
					  "removed, or "
					  "its host could not store it");
		} else if (!r->armed || r->is_discarded || (stored && stored->finished)) {
			continue;
		} else if (was_armed_after(latest, r)) {
			audit_add_for_run(
				a->result, AUDIT_NEVER_SEALED, chain->id, &r->run,
				"was armed and never sealed, and its guest has run again since");
		} else {
			counts[COUNT_OPEN]++;
		}
	}
	map_free(&last_sealed);
}

static uint64_t count_lines(const struct buffer *text)
{
	uint64_t count = 0;

	for (size_t i = 0; i < text->len; i++)
		count += text->data[i] == '\n';
	return count;
}

/* A rule counts each file's age from its own upload, which for a segment may be during the run. */
static void judge_listed(struct remote_audit *a, const struct stored_run *s,
			 const struct buffer *sums)
{
	const struct digest hash = digest_of(sums->data, sums->len);
	const uint64_t files = count_lines(sums) + 2;
	char text[200];

	if (!text_equal(hash.hex, s->record->bundle.hex)) {
		TEXT_PUT(text,
			 "was replaced in the store: its hash is %.16s, and was %.16s at its seal",
			 hash.hex, s->record->bundle.hex);
		audit_add_for_run(a->result, AUDIT_REPLACED, s->chain->id, &s->run, text);
	} else if (s->files < files &&
		   !may_be_gone(a, s->chain, s->record, spool_id_time(&s->run.run))) {
		TEXT_PUT(text, "has only %" PRIu64 " of its %" PRIu64 " file%s in the store",
			 s->files, files, text_plural(files));
		audit_add_for_run(a->result, AUDIT_REMOVED, s->chain->id, &s->run, text);
	} else {
		a->result->counts[COUNT_PRESENT]++;
	}
}

static void judge_unlisted(struct remote_audit *a, const struct stored_run *s,
			   const struct buffer *text)
{
	scoped_json json_t *manifest = json_loadb(text->data, text->len, 0, NULL);
	const json_t *named = json_object_get(manifest, BUNDLE_LEDGER_HEAD);
	const struct ledger_head head = ledger_head_of(named);
	const struct ledger_chain *known = map_find_text(&a->chains, head.id);
	scoped_free char *witness = text_format("the bundle %s", item_format(&s->run).text);

	if (!named) {
		a->result->counts[COUNT_BEFORE_LEDGER]++;
	} else if (known && is_strangers(known)) {
		return;
	} else if (clock_after(s->changed, LEDGER_DELAY_MAX) >
		   (store_time(a->store) == NEVER ? clock_wall() : store_time(a->store))) {
		audit_add_for_run(a->result, AUDIT_UNCHECKED, head.id, &s->run,
				  "is in the store, and its line in the ledger is not yet; its "
				  "host's next upload sends that");
	} else {
		audit_add_for_run(a->result, AUDIT_UNLISTED, head.id, &s->run,
				  "is in the store, but no ledger there has a line for its seal");
		if (head.seq)
			chain_note_head(chain_for(a, head.id), &head, witness);
	}
}

static int read_bundle(void *context, size_t number, struct err *e)
{
	struct remote_audit *a = context;
	const struct stored_run *s = a->finished[number];
	scoped_free char *key =
		store_key(a->store, &s->run, "/", s->record ? BUNDLE_SUMS : BUNDLE_MANIFEST);
	scoped_reply struct reply reply = { 0 };
	const int result = object_read(
		a->store, key, NULL, s->record ? BUNDLE_SUMS_MAX : BUNDLE_MANIFEST_MAX, &reply, e);

	if (result < 0 && store_is_halted(a->store, e))
		return -1;
	pthread_mutex_lock(&a->lock);
	if (result < 0) {
		err_wrap(e, "cannot be read in the store");
		audit_add_for_run(a->result, AUDIT_UNCHECKED, "", &s->run, e->text);
	} else {
		(s->record ? judge_listed : judge_unlisted)(a, s, &reply.text);
	}
	pthread_mutex_unlock(&a->lock);
	return 0;
}

/* Wiping a ledger and going on leaves two in the store. Hosts that share a key have two names. */
static void check_restart(const struct remote_audit *a, const struct ledger_chain *chain)
{
	map_each(&a->chains, const struct ledger_chain, earlier) {
		if (earlier != chain && earlier->last.seq &&
		    earlier->first_time < chain->first_time &&
		    text_equal(earlier->host, chain->host) &&
		    text_equal(earlier->last_key.hex, chain->first_key.hex))
			audit_add_for_ledger(a->result, AUDIT_FORKED, chain->id,
					     "the ledger was begun anew, by the host and key that "
					     "kept %s up to line %" PRIu64,
					     earlier->id, earlier->last.seq);
	}
}

static void finish_chain(struct remote_audit *a, struct ledger_chain *chain)
{
	struct ledger_chain *own = &a->local->chain;

	if (is_strangers(chain)) {
		audit_add_for_ledger(
			a->result, AUDIT_UNCHECKED, chain->id,
			"no trusted key signed this ledger; give its host's host.pub with --key");
		return;
	}
	if (text_equal(chain->id, own->id))
		chain_note_head(own, &chain->last, "the store");
	check_restart(a, chain);
	chain_finish(chain, a->result);
}

/* An upload during the listing can leave it with a stamp, and without the piece before that. */
static int read_ledgers(struct remote_audit *a, struct err *e)
{
	if (ledger_store_each(a->store, NULL, add_object, a, e) < 0)
		return -1;
	map_each(&a->chains, struct ledger_chain, chain) {
		const bool is_restarted = chain_restart(chain);

		a->read_until = chain->last.seq;
		if ((is_restarted || (chain->heads.count && chain->last.seq)) &&
		    ledger_store_each(a->store, chain->id, add_object, a, e) < 0)
			return -1;
	}
	return 0;
}

static bool is_kept(const struct remote_audit *a, const struct ledger_head *head)
{
	for (size_t i = a->receipt_count; i < a->kept_count; i++) {
		if (text_equal(a->kept[i].hash.hex, head->hash.hex))
			return true;
	}
	return false;
}

static void finish(struct remote_audit *a, int kept_heads)
{
	struct err e;

	if (!a->chains.count && !a->stored.count)
		audit_add_for_ledger(
			a->result, AUDIT_UNCHECKED, "",
			"the store has no ledger and no bundle under the prefixes in [s3]");
	map_each(&a->chains, struct ledger_chain, chain) {
		finish_chain(a, chain);
		if (kept_heads >= 0 && chain->last.seq && !is_kept(a, &chain->last) &&
		    kept_heads_add(kept_heads, &chain->last, a->location, &e) < 0)
			log_error(&e);
	}
}

static int run_checks(struct remote_audit *a, struct err *e)
{
	const struct spool *spool = a->audit->spool;

	if (kept_heads_each(spool, LEDGER_RECEIPTS, keep_head, a, e) < 0)
		return -1;
	a->receipt_count = a->kept_count;
	if (kept_heads_each(spool, KEPT_HEADS_AUDITED, keep_head, a, e) < 0 ||
	    read_ledgers(a, e) < 0 ||
	    catalog_each(a->store, AREA_EVIDENCE, NULL, add_stored, a, e) < 0 ||
	    audit_local_read(a->local, e) < 0)
		return -1;
	for (size_t i = 0; i < a->kept_count; i++)
		chain_note_head(chain_for(a, a->kept[i].id), &a->kept[i],
				i < a->receipt_count ? "this host's receipt of an upload"
						     : "an earlier audit here");
	map_each(&a->chains, struct ledger_chain, chain)
		judge_ledger_runs(a, chain);
	map_each(&a->stored, const struct stored_run, stored) {
		if (stored->finished)
			APPEND(a->finished, a->finished_count, stored);
	}
	return pool_for(a->store->pool, a->finished_count, read_bundle, a, e);
}

int audit_remote(struct local_audit *local, struct store *store, int kept_heads,
		 struct audit_result *result, struct err *e)
{
	scoped_free char *location = ledger_store_location(store->settings);
	struct remote_audit a = { local,
				  local->audit,
				  store,
				  result,
				  location,
				  .chains = { sizeof(struct ledger_chain) },
				  .stored = { sizeof(struct stored_run) },
				  .lock = PTHREAD_MUTEX_INITIALIZER };
	const int checked = run_checks(&a, e);

	if (checked == 0)
		finish(&a, kept_heads);
	map_each(&a.chains, struct ledger_chain, chain)
		chain_free(chain);
	map_free(&a.chains);
	map_free(&a.stored);
	free(a.finished);
	free(a.kept);
	return checked;
}
