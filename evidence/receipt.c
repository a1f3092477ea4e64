#include "evidence/receipt.h"

#include <unistd.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/receipt_note.h"

#define RECEIPT_FORMAT 1
#define SUFFIX "json"

char *receipt_location(const struct store_settings *store, const struct item *item)
{
	return text_format("%s/%s/%s%s/%s/", store->endpoint, store->bucket,
			   item->area == AREA_EXPORTS ? store->export_prefix : store->prefix,
			   item->name, item_id(item).text);
}

bool receipt_read(const struct spool *spool, const struct store_settings *store,
		  const struct item *item, struct receipt *receipt)
{
	scoped_free char *location = store->endpoint ? receipt_location(store, item) : NULL;
	scoped_json json_t *note = receipt_note_read(spool, item, SUFFIX);

	*receipt = (struct receipt){ .files = json_get_count(note, "files"),
				     .bytes = json_get_count(note, "bytes"),
				     .stored = json_get_time(note, "stored", 0),
				     .expires = json_get_time(note, "expires", NEVER),
				     .locked_until = json_get_time(note, "locked_until", 0) };
	TEXT_PUT(receipt->hash.hex, "%s", json_get_text(note, "sha256"));
	TEXT_PUT(receipt->expiration, "%s", json_get_text(note, "x-amz-expiration"));
	return json_get_count(note, "format") == RECEIPT_FORMAT && receipt->stored &&
	       digest_is_hex(receipt->hash.hex) &&
	       (!location || text_equal(location, json_get_text(note, "location")));
}

int receipt_write(const struct spool *spool, const struct store_settings *store,
		  const struct item *item, const struct receipt *receipt, struct err *e)
{
	scoped_free char *location = receipt_location(store, item);
	scoped_json json_t *note = json_build(
		"{si ss ss ss ss so so so so so so}", "format", RECEIPT_FORMAT, "name", item->name,
		"run", item->run.text, "sha256", receipt->hash.hex, "location", location, "files",
		json_count(receipt->files), "bytes", json_count(receipt->bytes), "stored",
		json_time(receipt->stored), "expires", json_time(receipt->expires),
		"x-amz-expiration", json_text(receipt->expiration[0] ? receipt->expiration : NULL),
		"locked_until", json_time(receipt->locked_until ? receipt->locked_until : NEVER));

	json_put(note, "segments_expired", json_count(receipt->segments_expired));
	return receipt_note_write(spool, item, SUFFIX, note, e);
}

int receipt_withdraw(const struct spool *spool, const struct item *item, struct err *e)
{
	scoped_fd int lock = spool_lock(spool, e);

	return lock < 0 ? -1 : receipt_note_remove(spool, item, SUFFIX, e);
}

void receipt_remove(const struct spool *spool, const struct item *item)
{
	scoped_free char *progress = item_note_path(spool, SPOOL_RECEIPTS, item, "progress");

	receipt_note_discard(spool, item, SUFFIX);
	unlink(progress);
}

void receipt_settle(const struct spool *spool, const struct item *item)
{
	receipt_note_settle(spool, item, SUFFIX);
}

struct backlog_scan {
	const struct spool *spool;
	const struct store_settings *store;
	struct backlog *backlog;
};

static int count_waiting(void *context, const struct item *item, struct err *e)
{
	const struct backlog_scan *c = context;
	struct receipt receipt;

	(void)e;
	if (receipt_read(c->spool, c->store, item, &receipt) ||
	    item_state(c->spool, item) != ITEM_SEALED)
		return 0;

	scoped_json json_t *manifest =
		item->area == AREA_EVIDENCE ? item_manifest(c->spool, item) : NULL;

	c->backlog->count++;
	c->backlog->bytes += item_size(c->spool, item);
	/* An export has its run's times, and may have been made just now. */
	c->backlog->oldest = clock_sooner(
		c->backlog->oldest,
		json_get_time(manifest, item->addendum ? "time" : "ended", clock_wall()));
	return 0;
}

int receipt_backlog(const struct spool *spool, const struct store_settings *store,
		    struct backlog *backlog, struct err *e)
{
	struct backlog_scan backlog_scan = { spool, store, backlog };

	*backlog = (struct backlog){ .oldest = NEVER };
	if (item_each(spool, AREA_EVIDENCE, count_waiting, &backlog_scan, e) < 0 ||
	    item_each(spool, AREA_EXPORTS, count_waiting, &backlog_scan, e) < 0)
		return -1;
	return item_each_addendum(spool, NULL, count_waiting, &backlog_scan, e);
}
