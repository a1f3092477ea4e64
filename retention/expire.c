#include "retention/expire.h"

#include <fcntl.h>

#include "core/buffer.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "evidence/hold.h"
#include "evidence/verify.h"
#include "retention/expiry_date.h"
#include "retention/trash.h"

/* Why bytes that count against the budget cannot be freed. */
enum burden {
	BURDEN_LIVE,
	BURDEN_HELD,
	BURDEN_UNSTORED,
	BURDEN_ONLY_COPY,
	BURDEN_DAMAGED,
	BURDENS,
};

static const char *const burden_names[BURDENS] = { "in live runs", "held", "not stored",
						   "that the bucket deletes too early", "damaged" };

struct spare {
	struct item item;
	int64_t ended;
	uint64_t bytes;
};

struct expiry {
	struct sweep *sweep;
	struct spare *spares; /* what the budget may evict */
	size_t spare_count;
	uint64_t total;
	uint64_t burdens[BURDENS];
};

static void read_standing(const struct sweep *s, const struct item *item, struct standing *standing)
{
	scoped_json json_t *manifest = item_manifest(s->spool, item);

	standing_read(s->spool, s->store, s->retention, item, manifest, standing);
}

static void keep(struct expiry *x, const struct item *item, uint64_t bytes, enum burden burden,
		 const char *reason)
{
	x->total += bytes;
	x->burdens[burden] += bytes;
	sweep_keep(x->sweep, &(struct ruling){ false, item_format(item).text, reason, bytes },
		   burden == BURDEN_DAMAGED ? STATUS_FINDING : STATUS_OK);
}

/* Anything but exactly what was sealed, and stored, may be somebody's only copy of something. */
static int check_removable(const struct sweep *s, const struct item *item, struct digest *hash,
			   struct err *e)
{
	scoped_bundle_ref struct bundle_ref ref = item_ref(s->spool, item);
	scoped_verdict struct verdict verdict = { 0 };
	struct receipt receipt;

	if (verify_bundle(&ref, NULL, VERIFY_NAMES, &verdict, e) < 0 ||
	    verdict_require_intact(&verdict, e) < 0)
		return -1;
	*hash = verdict.hash;
	if (s->store->endpoint && (!receipt_read(s->spool, s->store, item, &receipt) ||
				   !text_equal(receipt.hash.hex, hash->hex)))
		return err_set(e, 0, "its receipt is withdrawn, or for other content");
	return 0;
}

static int remove_item(struct expiry *x, const struct item *item, uint64_t bytes,
		       const char *reason, struct err *e)
{
	struct sweep *s = x->sweep;
	struct digest hash;
	scoped_fd int lock = s->dry_run ? -1 : spool_lock(s->spool, e);

	if (lock < 0 && !s->dry_run)
		return -1;
	if (item_state(s->spool, item) == ITEM_ABSENT)
		return 0;
	const bool removable = check_removable(s, item, &hash, e) == 0;

	if (!removable || hold_exists(s->spool, item)) {
		keep(x, item, bytes, removable ? BURDEN_HELD : BURDEN_DAMAGED,
		     removable ? "it is held" : e->text);
		return 0;
	}
	if (sweep_remove(s,
			 &(struct ruling){ false, item_format(item).text, reason, bytes, hash.hex },
			 e) < 0)
		return -1;
	if (!s->dry_run && trash_put(s->spool, item, e) < 0) {
		x->total += bytes;
		sweep_complain(s, e);
	}
	return 0;
}

static enum burden burden_of(const struct standing *s)
{
	if (s->ended == NEVER)
		return BURDEN_DAMAGED;
	return s->held ? BURDEN_HELD : s->stored ? BURDEN_ONLY_COPY : BURDEN_UNSTORED;
}

static int judge(void *context, const struct item *item, struct err *e)
{
	struct expiry *x = context;
	const struct sweep *s = x->sweep;
	const enum item_state state = item_state(s->spool, item);
	const uint64_t bytes = item_size(s->spool, item);
	struct standing standing;

	if (state == ITEM_OPEN)
		keep(x, item, bytes, BURDEN_LIVE, "it is not sealed yet");
	if (state == ITEM_UNSIGNED)
		keep(x, item, bytes, BURDEN_DAMAGED, "it has no signature");
	if (state != ITEM_SEALED)
		return 0;
	read_standing(s, item, &standing);
	if (standing.goes <= s->now)
		return remove_item(x, item, bytes, standing.reason, e);
	if (!standing.replaceable || !s->retention->budget) {
		if (item_state(s->spool, item) != ITEM_ABSENT)
			keep(x, item, bytes, burden_of(&standing), standing.reason);
		return 0;
	}
	x->total += bytes;
	x->spares = mem_grow(x->spares, x->spare_count, sizeof(*x->spares));
	x->spares[x->spare_count++] = (struct spare){ *item, standing.ended, bytes };
	return 0;
}

static int compare_spares(const void *left, const void *right)
{
	const struct spare *a = left;
	const struct spare *b = right;

	return (a->ended > b->ended) - (a->ended < b->ended);
}

static int evict(struct expiry *x, struct err *e)
{
	const uint64_t budget = x->sweep->retention->budget;
	scoped_free char *reason =
		text_format("it is the oldest that is stored, and the budget is %s",
			    units_format_size(budget).text);

	if (x->spare_count)
		qsort(x->spares, x->spare_count, sizeof(*x->spares), compare_spares);
	for (size_t i = 0; i < x->spare_count; i++) {
		const struct spare *spare = &x->spares[i];

		if (x->total <= budget) {
			sweep_keep(x->sweep,
				   &(struct ruling){ false, item_format(&spare->item).text,
						     "its time is not up, and it fits the budget",
						     spare->bytes },
				   STATUS_OK);
			continue;
		}
		x->total -= spare->bytes;
		if (remove_item(x, &spare->item, spare->bytes, reason, e) < 0)
			return -1;
	}
	return 0;
}

static void complain_of_budget(const struct expiry *x)
{
	scoped_buffer struct buffer causes = { 0 };
	struct err e;

	for (size_t i = 0; i < BURDENS; i++) {
		if (x->burdens[i])
			buffer_format(&causes, "%s %s %s", causes.len ? "," : ":",
				      units_format_size(x->burdens[i]).text, burden_names[i]);
	}
	err_as(&e, STATUS_FINDING,
	       "%s of evidence is over the budget of %s, and none of it may go%s",
	       units_format_size(x->total).text,
	       units_format_size(x->sweep->retention->budget).text, causes.len ? causes.data : "");
	sweep_complain(x->sweep, &e);
}

int expire_items(struct sweep *sweep, struct err *e)
{
	struct expiry x = { .sweep = sweep };
	const bool failed = item_each(sweep->spool, AREA_EVIDENCE, judge, &x, e) < 0 ||
			    item_each(sweep->spool, AREA_EXPORTS, judge, &x, e) < 0 ||
			    evict(&x, e) < 0 || sweep_sync(sweep, e) < 0;

	free(x.spares);
	if (failed)
		return -1;
	for (size_t area = 0; area < AREAS && !sweep->dry_run; area++) {
		if (trash_empty(sweep->spool, (enum area)area, e) < 0)
			sweep_complain(sweep, e);
	}
	if (sweep->retention->budget && x.total > sweep->retention->budget)
		complain_of_budget(&x);
	return 0;
}
