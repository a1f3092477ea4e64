#include <errno.h>
#include <inttypes.h>

#include "agent/bucket_rules.h"
#include "agent/doctor/doctor.h"
#include "agent/publish/notify.h"
#include "agent/supervisor/client.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "evidence/receipt.h"
#include "upload/s3/listing.h"
#include "upload/s3/object.h"
#include "upload/webhook.h"

/* The timer has had four tries by then. */
#define BACKLOG_TIMEOUT HOUR

static enum level level_of(const struct backlog *backlog)
{
	return clock_after(backlog->oldest, BACKLOG_TIMEOUT) < clock_wall() ? LEVEL_PROBLEM
									    : LEVEL_NOTE;
}

static void check_dead_runs(struct doctor *d)
{
	scoped_names struct names guests = { 0 };
	struct err e;

	if (spool_guests(d->spool, "run", &guests, &e) < 0)
		doctor_say(d, LEVEL_UNKNOWN, "runs", "run this as root", "%s", e.text);
	for (size_t i = 0; i < guests.count; i++) {
		const char *name = guests.items[i];
		scoped_names struct names dead = { 0 };

		if (client_is_live(d->spool, name) ||
		    spool_journals(d->spool, name, SPOOL_JOURNAL_SUFFIX, &dead, &e) < 0)
			continue;
		if (dead.count)
			doctor_say(d, LEVEL_PROBLEM, "runs", "run 'tapwitness cleanup'",
				   "a run of %s has died and is not sealed", name);
	}
}

static void check_notices(struct doctor *d)
{
	struct backlog backlog;
	struct digest trial;
	struct err e;

	if (webhook_sign(&d->config->notify, "", &trial, &e) < 0)
		doctor_say(d, e.code == EACCES ? LEVEL_UNKNOWN : LEVEL_PROBLEM, "notify",
			   "run this as root, or mend secret_file in [notify]", "%s", e.text);
	else if (notify_backlog(d->spool, &backlog, &e) < 0)
		doctor_say(d, LEVEL_UNKNOWN, "notify", "run this as root", "%s", e.text);
	else if (!backlog.count)
		doctor_say(d, LEVEL_OK, "notify", NULL, "no run waits for %s",
			   d->config->notify.origin);
	else
		doctor_say(d, level_of(&backlog), "notify",
			   "run 'tapwitness notify', which says what is wrong",
			   "%s has yet to accept %" PRIu64 " run%s, the oldest since %s",
			   d->config->notify.origin, backlog.count, text_plural(backlog.count),
			   clock_format_brief(backlog.oldest).text);
}

void doctor_check_backlog(struct doctor *d)
{
	struct backlog backlog;
	struct err e;

	check_dead_runs(d);
	doctor_check_ledger(d);
	if (d->config->notify.url)
		check_notices(d);
	if (!d->config->store.endpoint)
		doctor_say(d, LEVEL_NOTE, "backlog", "add [s3] to keep copies elsewhere",
			   "there is no store, so cleanup deletes the only copy after %s",
			   units_format_duration(d->config->retention.ages[CLASS_RAW]).text);
	else if (receipt_backlog(d->spool, &d->config->store, &backlog, &e) < 0)
		doctor_say(d, LEVEL_UNKNOWN, "backlog", "run this as root", "%s", e.text);
	else if (!backlog.count)
		doctor_say(d, LEVEL_OK, "backlog", NULL, "every sealed bundle is stored");
	else
		doctor_say(d, level_of(&backlog), "backlog",
			   "run 'tapwitness upload', which says what is wrong",
			   "%" PRIu64 " bundle%s of %s %s for the store, %s %s", backlog.count,
			   text_plural(backlog.count), units_format_size(backlog.bytes).text,
			   text_agreeing(backlog.count, "waits", "wait"),
			   text_agreeing(backlog.count, "since", "the oldest since"),
			   clock_format_brief(backlog.oldest).text);
}

/* A key of no bundle's shape, under the prefix that the rights and the rules are for. */
static int write_and_read(struct doctor *d, struct store *store, struct err *e)
{
	scoped_reply struct reply written = { 0 };
	scoped_reply struct reply read = { 0 };
	struct run_id id;

	if (spool_new_id(&id, e) < 0)
		return -1;

	scoped_free char *key = text_format("%s.doctor-%s", store->settings->prefix, id.text);
	const struct body body = body_of_text(id.text);

	if (store_call(store, (struct s3_request){ "PUT", key, .body = &body }, &written, e) < 0)
		return err_wrap(e, "cannot write");
	if (object_read(store, key, NULL, KIB, &read, e) < 0 || listing_has_any(store, key, e) < 0)
		return err_wrap(e, "cannot read or list %s", key);
	if (!text_equal(read.text.data, id.text))
		return err_set(e, 0, "%s did not read back as it was written", key);
	doctor_say(d, LEVEL_OK, "store", NULL, "wrote, read and listed a key in %s",
		   store->settings->bucket);
	if (object_delete(store, key, json_get_text(written.headers, "x-amz-version-id"), e) < 0)
		doctor_say(d, LEVEL_NOTE, "store",
			   "only 'hold --release' and 'cleanup --remote' need that",
			   "cannot delete %s: %s", key, e->text);
	return 0;
}

static void check_lifecycle(struct doctor *d, struct store *store)
{
	scoped_bucket_rules struct bucket_rules rules = { 0 };
	struct err e;
	scoped_json json_t *classes =
		bucket_rules_read(&rules, store, &d->config->retention, &e) < 0
			? NULL
			: bucket_rules_check(&rules, store, &e);
	const size_t before = json_array_size(d->findings);

	json_each_item(classes, i, class) {
		json_each_item(json_object_get(class, "problems"), k, problem)
			doctor_say(d, LEVEL_PROBLEM, "lifecycle",
				   "see 'tapwitness lifecycle check' and 'lifecycle apply'",
				   "%s: %s", json_get_text(class, "class"),
				   json_string_value(problem));
	}
	if (json_array_size(d->findings) == before)
		doctor_say(d, classes ? LEVEL_OK : LEVEL_UNKNOWN, "lifecycle",
			   "run 'tapwitness lifecycle check' with a key that may", "%s",
			   classes ? "the bucket's rules fit [retention]" : e.text);
}

void doctor_check_store(struct doctor *d)
{
	scoped_store struct store store = { 0 };
	struct err e;

	if (store_open(&store, &d->config->store, &e) == 0 && write_and_read(d, &store, &e) == 0)
		check_lifecycle(d, &store);
	else
		doctor_say(d, e.status == STATUS_LATER ? LEVEL_UNKNOWN : LEVEL_PROBLEM, "store",
			   "check [s3] and the credentials", "%s", e.text);
}
