#include "upload/queue.h"

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/hold.h"
#include "upload/live.h"
#include "upload/remote_hold.h"
#include "upload/upload_bundle.h"

#define BUSY_PAUSE (100 * MILLISECOND)

struct job {
	struct item item;
	bool tried_before;
	bool busy; /* another process is at it */
};

struct upload_queue {
	const struct upload_context *context;
	const struct queue_options *options;
	int64_t began; /* steady */
	struct job *jobs;
	size_t count;
	enum status status; /* under the meter's pause */
};

static void tell(struct upload_queue *q, const struct item *item, const char *result,
		 json_t *details, enum status status)
{
	scoped_json json_t *outcome = item_json(item);

	json_put(outcome, "result", json_text(result));
	json_merge(outcome, details);
	meter_pause(&q->context->store->meter);
	q->options->listen(q->options->context, outcome);
	q->status = status_worse(q->status, status);
	meter_resume(&q->context->store->meter);
}

/* One item's trouble is told and left behind; the whole store's ends the call. */
static int fail(struct upload_queue *q, const struct item *item, struct err *e)
{
	if (store_is_halted(q->context->store, e))
		return -1;
	tell(q, item, "failed", json_build("{so}", "error", json_text(e->text)), e->status);
	return 0;
}

static bool is_stored(const struct upload_queue *q, const struct item *item)
{
	struct receipt receipt;

	return !q->options->again &&
	       receipt_read(q->context->spool, q->context->store->settings, item, &receipt);
}

static int add_job(void *context, const struct item *item, struct err *e)
{
	struct upload_queue *q = context;
	const struct spool *spool = q->context->spool;
	const enum item_state state = is_stored(q, item) ? ITEM_ABSENT : item_state(spool, item);

	(void)e;
	if (state == ITEM_ABSENT)
		return 0;
	APPEND(q->jobs, q->count, (struct job){ *item, progress_exists(spool, item), false });
	if (q->options->bar && state == ITEM_SEALED)
		q->context->store->meter.total += item_size(spool, item);
	return 0;
}

/* What failed before goes last, so that it cannot use up the time that the others need. */
static int compare_jobs(const void *left, const void *right)
{
	const struct job *a = left;
	const struct job *b = right;

	return a->tried_before != b->tried_before ? a->tried_before - b->tried_before
						  : strcmp(a->item.run.text, b->item.run.text);
}

static int gather(struct upload_queue *q, struct err *e)
{
	const struct item *only = q->options->only;

	for (size_t area = 0; area < AREAS; area++) {
		const struct item item = only ? item_in(only, (enum area)area) : (struct item){ 0 };

		if (only && is_stored(q, &item))
			tell(q, &item, "already_stored", json_build("{}"), STATUS_OK);
		if ((only ? add_job(q, &item, e)
			  : item_each(q->context->spool, (enum area)area, add_job, q, e)) < 0)
			return -1;
	}
	if (item_each_addendum(q->context->spool, only, add_job, q, e) < 0)
		return -1;
	SORT(q->jobs, q->count, compare_jobs);
	return 0;
}

static int carry_hold(struct upload_queue *q, const struct item *item, struct err *e)
{
	scoped_fd int lock = remote_hold_lock(q->context->spool, e);
	struct remote_hold remote;

	if (!hold_exists(q->context->spool, item))
		return 0;
	if (lock < 0 ||
	    remote_hold_place(q->context->spool, q->context->store, item, &remote, e) < 0)
		return fail(q, item, e);
	tell(q, item, "held",
	     json_build("{sb so}", "legal_hold", remote.legal, "expires",
			json_time(remote.expires)),
	     STATUS_OK);
	return 0;
}

/* Markers can go: by a bucket rule, or when an older version releases its hold on the same run. */
static int check_hold(void *context, const struct item *item, struct err *e)
{
	struct upload_queue *q = context;
	scoped_json json_t *note = hold_read(q->context->spool, item);
	const struct holder holder = hold_holder(note);
	int stands = 0;

	if (q->options->only && !item_equal(q->options->only, item))
		return 0;
	if (!text_equal(json_get_text(note, "store"), HOLD_PENDING))
		stands = hold_markers_stand(q->context->store, item, &holder, e);
	if (stands < 0)
		return fail(q, item, e);
	return stands ? 0 : carry_hold(q, item, e);
}

static int send_sealed(struct upload_queue *q, const struct item *item, struct progress *progress,
		       struct err *e)
{
	struct receipt receipt;

	const int sent = upload_bundle(q->context, item, progress, &receipt, e);

	if (sent < 0)
		return fail(q, item, e);
	tell(q, item, "stored",
	     json_build("{ss so so so so so}", "sha256", receipt.hash.hex, "files",
			json_count(receipt.files), "bytes", json_count(receipt.bytes), "expires",
			json_time(receipt.expires), "segments_expired",
			json_count(receipt.segments_expired), "warning",
			json_text(sent ? e->text : NULL)),
	     sent ? STATUS_FINDING : STATUS_OK);
	return hold_exists(q->context->spool, item) ? carry_hold(q, item, e) : 0;
}

static int send_live(struct upload_queue *q, const struct item *item, struct progress *progress,
		     struct err *e)
{
	struct live_counts counts = { 0 };

	if (live_send(q->context, item, progress, &counts, e) < 0)
		return fail(q, item, e);
	const bool dead = !q->options->is_live(q->context->spool, item->name) &&
			  item_state(q->context->spool, item) == ITEM_OPEN;

	if (counts.stored || counts.dropped || q->options->only || dead)
		tell(q, item, dead ? "dead" : "open",
		     json_build("{so so}", "segments", json_count(counts.stored), "dropped",
				json_count(counts.dropped)),
		     dead || q->options->only ? STATUS_LATER : STATUS_OK);
	return counts.stored && hold_exists(q->context->spool, item) ? carry_hold(q, item, e) : 0;
}

/* Another uploader has given up on this, so the time spent waiting for it is part of ours. */
static void inherit_trouble(const struct upload_queue *q)
{
	struct store *store = q->context->store;
	const int64_t earliest = clock_steady() - store->settings->timeout * 5 / 6;
	struct err cause;

	err_as(&cause, STATUS_LATER, "cannot get through to %s, and nor could another upload",
	       store->settings->endpoint);
	retry_deadline_fail(&store->deadline, q->began > earliest ? q->began : earliest, &cause);
}

static int run_job(void *context, size_t index, struct err *e)
{
	struct upload_queue *q = context;
	const struct upload_context *c = q->context;
	const struct item *item = &q->jobs[index].item;
	scoped_progress struct progress progress = { 0 };

	if (store_is_halted(c->store, e))
		return -1;

	const int locked = progress_open(&progress, c->spool, c->store->settings, item, e);
	if (locked > 0 && q->options->again && receipt_withdraw(c->spool, item, e) < 0)
		return fail(q, item, e);

	const enum item_state state = item_state(c->spool, item);
	const bool waited = q->jobs[index].busy;

	q->jobs[index].busy = locked == 0 && state == ITEM_SEALED;
	if (locked <= 0)
		return locked < 0 ? fail(q, item, e) : 0;
	if (state == ITEM_ABSENT || is_stored(q, item)) {
		progress_discard(&progress);
		return 0;
	}
	if (waited)
		inherit_trouble(q);
	return state == ITEM_OPEN ? send_live(q, item, &progress, e)
				  : send_sealed(q, item, &progress, e);
}

/* Exit 0 says that everything is stored, so another uploader's share is waited for. */
static int finish_busy(struct upload_queue *q, struct err *e)
{
	for (size_t i = 0; i < q->count; i++) {
		while (q->jobs[i].busy) {
			if (run_job(q, i, e) < 0)
				return -1;
			if (q->jobs[i].busy)
				clock_sleep(BUSY_PAUSE);
		}
	}
	return 0;
}

int queue_run(const struct upload_context *context, const struct queue_options *options,
	      struct err *e)
{
	struct upload_queue q = { context, options, clock_steady() };
	const bool failed =
		gather(&q, e) < 0 || pool_for(context->store->pool, q.count, run_job, &q, e) < 0 ||
		finish_busy(&q, e) < 0 || hold_each(context->spool, check_hold, &q, e) < 0;

	meter_pause(&context->store->meter);
	meter_resume(&context->store->meter);
	free(q.jobs);
	return failed ? -1 : (int)q.status;
}
