#include "retention/expire.h"

#include <errno.h>

#include "core/buffer.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "evidence/hold.h"
#include "evidence/seal.h"
#include "evidence/verify.h"
#include "retention/expiry_date.h"
#include "retention/removal_notes.h"
#include "retention/room.h"
#include "retention/trash.h"

/* Why bytes that count against the budget cannot be freed. */
enum keep_reason {
	KEEP_REASON_LIVE,
	KEEP_REASON_HELD,
	KEEP_REASON_UNSTORED,
	KEEP_REASON_UNNOTIFIED,
	KEEP_REASON_ONLY_COPY,
	KEEP_REASON_DAMAGED,
	KEEP_REASON_YOUNG,
	KEEP_REASONS,
};

static const char *const keep_reason_names[KEEP_REASONS] = { "in live runs",
							     "held",
							     "not stored",
							     "that wait for their notice",
							     "that the bucket deletes too early",
							     "damaged",
							     "whose time is not up" };

struct candidate {
	struct item item;
	int64_t ended;
	uint64_t bytes;
	char *reason; /* why it stays although it seems due, or NULL */
	bool is_disputed;
};

struct local_expiry {
	struct sweep *sweep;
	const struct config *config;
	struct room room;
	struct removal_notes notes;
	bool evicts;                  /* for the budget, or for room */
	struct candidate *candidates; /* what may be evicted */
	size_t candidate_count;
	uint64_t total;
	uint64_t keep_reasons[KEEP_REASONS];
};

/* Returns when it really ended, as far as that can be told. */
static int64_t read_dates(const struct local_expiry *x, const struct item *item,
			  struct expiry_date *date, struct due *due)
{
	const struct sweep *s = x->sweep;
	scoped_json json_t *manifest = item_manifest(s->spool, item);

	expiry_date_read(s->spool, s->store, s->retention, item, manifest, date);
	*due = (struct due){ 0 };
	if (date->goes > s->now && !(date->replaceable && x->evicts)) {
		TEXT_PUT(due->reason, "%s", date->reason);
		return date->ended;
	}

	const int64_t full = s->retention->ages[date->class];
	const struct proven_age age = proven_age_of_run(&s->clocks, item, date->ended, date->limit);
	int64_t real_end = date->ended;

	if (!s->trust_clock && proven_age_disputes(age, s->now - date->ended, full)) {
		real_end = s->now - age.plausible;
		expiry_date_doubt(s->retention, real_end, date);
	}
	TEXT_PUT(due->reason, "%s", date->reason);
	sweep_judge(s, date->ended, date->limit, age, SWEEP_OWN_CLOCK, due);
	return real_end;
}

static void keep_as(struct local_expiry *x, const struct item *item, uint64_t bytes,
		    enum keep_reason keep_reason, const char *reason, bool is_disputed)
{
	const struct item_text what = item_format(item);
	const struct sweep_entry entry = { false, what.text, reason, bytes };

	x->total += bytes;
	x->keep_reasons[keep_reason] += bytes;
	if (keep_reason == KEEP_REASON_DAMAGED)
		sweep_keep(x->sweep, &entry, STATUS_FINDING);
	else
		sweep_keep_young(x->sweep, &entry, is_disputed);
}

static void keep(struct local_expiry *x, const struct item *item, uint64_t bytes,
		 enum keep_reason keep_reason, const char *reason)
{
	keep_as(x, item, bytes, keep_reason, reason, false);
}

/* Anything but exactly what was sealed, and stored, may be somebody's only copy of something. */
static int check_removable(const struct sweep *s, const struct item *item, struct digest *hash,
			   struct err *e)
{
	scoped_bundle_ref struct bundle_ref ref = item_ref(s->spool, item);
	scoped_verification struct verification verification = { 0 };
	struct receipt receipt;

	if (verify_bundle(&ref, NULL, VERIFY_NAMES, &verification, e) < 0 ||
	    verification_require_intact(&verification, e) < 0)
		return -1;
	*hash = verification.hash;
	if (s->store->endpoint && (!receipt_read(s->spool, s->store, item, &receipt) ||
				   !text_equal(receipt.hash.hex, hash->hex)))
		return err_set(e, 0, "its receipt is withdrawn, or for other content");
	return 0;
}

/* A bundle's addenda, which go with it. */
struct addenda_removal {
	struct sweep *sweep;
	uint64_t bytes;
};

static int measure_addendum(void *context, const struct item *item, struct err *e)
{
	struct addenda_removal *r = context;

	(void)e;
	r->bytes += item_size(r->sweep->spool, item);
	return 0;
}

static int check_addendum(void *context, const struct item *item, struct err *e)
{
	const struct addenda_removal *r = context;
	struct digest hash;

	return check_removable(r->sweep, item, &hash, e) < 0
		       ? err_wrap(e, "addendum %u", item->addendum)
		       : 0;
}

static int log_addendum(void *context, const struct item *item, struct err *e)
{
	const struct addenda_removal *r = context;
	scoped_free char *path = item_path(r->sweep->spool, item);
	struct digest hash;

	if (seal_read_hash(path, &hash) < 0)
		return err_set(e, errno, "cannot read the seal of %s", path);
	return sweep_remove(r->sweep,
			    &(struct sweep_entry){ false, item_format(item).text, "its bundle goes",
						   item_size(r->sweep->spool, item), hash.hex },
			    e);
}

static int each_addendum(struct addenda_removal *r, const struct item *item, item_visitor *visit,
			 struct err *e)
{
	return item->area == AREA_EVIDENCE ? item_each_addendum(r->sweep->spool, item, visit, r, e)
					   : 0;
}

static uint64_t size_with_addenda(struct sweep *sweep, const struct item *item)
{
	struct addenda_removal r = { sweep, item_size(sweep->spool, item) };

	each_addendum(&r, item, measure_addendum, ERR_IGNORED);
	return r.bytes;
}

static int remove_item(struct local_expiry *x, const struct item *item, uint64_t bytes,
		       const char *reason, struct err *e)
{
	struct sweep *s = x->sweep;
	struct addenda_removal addenda = { s };
	struct digest hash;

	removal_prepare(s, item);
	scoped_fd int lock = s->dry_run ? -1 : spool_lock(s->spool, e);

	if (lock < 0 && !s->dry_run)
		return -1;
	if (item_state(s->spool, item) == ITEM_ABSENT)
		return 0;
	const bool removable = check_removable(s, item, &hash, e) == 0 &&
			       each_addendum(&addenda, item, check_addendum, e) == 0;

	if (!removable || hold_exists(s->spool, item)) {
		keep(x, item, bytes, removable ? KEEP_REASON_HELD : KEEP_REASON_DAMAGED,
		     removable ? "it is held" : e->text);
		return 0;
	}
	if (sweep_remove(s,
			 &(struct sweep_entry){ false, item_format(item).text, reason,
						item_size(s->spool, item), hash.hex },
			 e) < 0 ||
	    each_addendum(&addenda, item, log_addendum, e) < 0)
		return -1;
	removal_note(&x->notes, s, item, &hash);
	if (!s->dry_run && trash_put(s->spool, item, e) < 0) {
		x->total += bytes;
		sweep_complain(s, e);
		return 0;
	}
	room_note_removal(&x->room, item, bytes);
	return 0;
}

static enum keep_reason keep_reason_of(const struct sweep *sweep, const struct expiry_date *s)
{
	if (s->ended == NEVER)
		return KEEP_REASON_DAMAGED;
	if (s->held)
		return KEEP_REASON_HELD;
	if (s->awaits_notice)
		return KEEP_REASON_UNNOTIFIED;
	if (s->replaceable || (!sweep->store->endpoint && !sweep->retention->budget))
		return KEEP_REASON_YOUNG;
	return s->stored ? KEEP_REASON_ONLY_COPY : KEEP_REASON_UNSTORED;
}

static int judge(void *context, const struct item *item, struct err *e)
{
	struct local_expiry *x = context;
	const struct sweep *s = x->sweep;
	const enum item_state state = item_state(s->spool, item);
	const uint64_t bytes = size_with_addenda(x->sweep, item);
	struct expiry_date date;
	struct due due;

	if (state == ITEM_OPEN)
		keep(x, item, bytes, KEEP_REASON_LIVE, "it is not sealed yet");
	if (state == ITEM_UNSIGNED)
		keep(x, item, bytes, KEEP_REASON_DAMAGED, "it has no signature");
	if (state != ITEM_SEALED)
		return 0;

	const int64_t ended = read_dates(x, item, &date, &due);

	if (due.is_due)
		return remove_item(x, item, bytes, due.reason, e);
	if (!date.replaceable || !x->evicts) {
		if (item_state(s->spool, item) != ITEM_ABSENT)
			keep_as(x, item, bytes, keep_reason_of(s, &date), due.reason,
				due.is_disputed);
		return 0;
	}
	x->total += bytes;
	APPEND(x->candidates, x->candidate_count,
	       (struct candidate){ *item, ended, bytes,
				   date.goes <= s->now ? text_copy(due.reason) : NULL,
				   due.is_disputed });
	return 0;
}

static int compare_candidates(const void *left, const void *right)
{
	const struct candidate *a = left;
	const struct candidate *b = right;

	return COMPARE(a->ended, b->ended);
}

static int evict(struct local_expiry *x, struct err *e)
{
	const uint64_t budget = x->sweep->retention->budget;
	scoped_free char *over_budget =
		text_format("the budget is %s", units_format_size(budget).text);
	const char *fits = budget ? "its time is not up, and it fits the budget"
				  : "its time is not up, and there is room for it";

	SORT(x->candidates, x->candidate_count, compare_candidates);
	for (size_t i = 0; i < x->candidate_count; i++) {
		const struct candidate *candidate = &x->candidates[i];
		const char *need = budget && x->total > budget
					   ? over_budget
					   : room_wanted_of(&x->room, &candidate->item);

		x->total -= candidate->bytes;
		if (!need) {
			keep_as(x, &candidate->item, candidate->bytes, KEEP_REASON_YOUNG,
				candidate->reason ? candidate->reason : fits,
				candidate->is_disputed);
			continue;
		}
		scoped_free char *reason =
			text_format("it is the oldest that is stored, and %s", need);

		if (remove_item(x, &candidate->item, candidate->bytes, reason, e) < 0)
			return -1;
	}
	return 0;
}

static char *describe_kept(const struct local_expiry *x)
{
	struct buffer causes = { 0 };

	for (size_t i = 0; i < KEEP_REASONS; i++) {
		if (x->keep_reasons[i])
			buffer_format(&causes, "%s %s %s", causes.len ? "," : ":",
				      units_format_size(x->keep_reasons[i]).text,
				      keep_reason_names[i]);
	}
	return buffer_take(&causes);
}

static void complain_of_room(const struct local_expiry *x)
{
	struct sweep *s = x->sweep;
	scoped_free char *causes = describe_kept(x);
	struct err e;

	if (s->retention->budget && x->total > s->retention->budget) {
		err_as(&e, STATUS_FINDING,
		       "%s of evidence is over the budget of %s, and none of it may go%s",
		       units_format_size(x->total).text,
		       units_format_size(s->retention->budget).text, causes);
		sweep_complain(s, &e);
	}
	if (s->dry_run || !room_is_gone(s->spool, x->config))
		return;
	err_as(&e, STATUS_FINDING, "the disk of %s is full, and no more may go%s; %s",
	       s->spool->path, causes,
	       s->store->endpoint && x->keep_reasons[KEEP_REASON_UNSTORED]
		       ? "run 'tapwitness upload'"
		       : "make room, or keep less in [retention]");
	sweep_complain(s, &e);
}

static int settle_receipt(void *context, const struct item *item, struct err *e)
{
	const struct sweep *sweep = context;

	(void)e;
	receipt_settle(sweep->spool, item);
	return 0;
}

int expire_items(struct sweep *sweep, const struct config *config, struct err *e)
{
	struct local_expiry x = { sweep, config };

	room_measure(&x.room, sweep->spool, config);
	x.evicts = sweep->retention->budget || room_is_wanted(&x.room);

	const bool failed = item_each(sweep->spool, AREA_EVIDENCE, judge, &x, e) < 0 ||
			    item_each(sweep->spool, AREA_EXPORTS, judge, &x, e) < 0 ||
			    evict(&x, e) < 0 || sweep_sync(sweep, e) < 0;

	for (size_t i = 0; i < x.candidate_count; i++)
		free(x.candidates[i].reason);
	free(x.candidates);
	room_free(&x.room);
	for (size_t area = 0; area < AREAS && !sweep->dry_run && !failed; area++) {
		if (trash_empty(sweep->spool, (enum area)area, e) < 0 ||
		    item_each(sweep->spool, (enum area)area, settle_receipt, sweep, e) < 0)
			sweep_complain(sweep, e);
	}
	removal_notes_finish(&x.notes, sweep);
	if (failed)
		return -1;
	if (!sweep->dry_run && item_each_addendum(sweep->spool, NULL, settle_receipt, sweep, e) < 0)
		sweep_complain(sweep, e);
	complain_of_room(&x);
	return sweep_sync(sweep, e);
}
