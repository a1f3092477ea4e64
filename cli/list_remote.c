#include "cli/list_remote.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "evidence/receipt.h"
#include "upload/catalog.h"
#include "upload/s3/object.h"
#include "upload/state_access.h"

struct remote_listing {
	const struct call *call;
	const struct run_filter *filter;
	struct store *store;
	struct json_rows rows;
	struct item last_addendum;
};

/* Returns 1 if the date is known: from the store if asked for, and else from our own receipt. */
static int find_expiry(const struct remote_listing *t, const struct stored *stored,
		       int64_t *expires, struct err *e)
{
	scoped_free char *key = store_key(t->store, &stored->item, "/", stored->oldest);
	struct object object = { .expires = NEVER };
	struct receipt receipt;
	const bool asks = cli_flag(t->call, "expiry");
	const int known =
		asks ? object_head(t->store, key, NULL, &object, e)
		     : receipt_read(&t->call->spool, t->store->settings, &stored->item, &receipt);

	if (known <= 0)
		*expires = NEVER;
	else
		*expires = asks ? object.expires : receipt.expires;
	return known;
}

static int print_stored(void *context, const struct stored *stored, struct err *e)
{
	struct remote_listing *t = context;
	const char *state = stored->finished ? "stored" : "unfinished";
	const struct item of_addenda = item_in(&t->last_addendum, AREA_EVIDENCE);
	const uint32_t addenda =
		item_equal(&of_addenda, &stored->item) ? t->last_addendum.addendum : 0;
	int64_t expires;

	if (stored->item.addendum) {
		t->last_addendum = stored->finished ? stored->item : t->last_addendum;
		return 0;
	}
	/* The listing has no end time. A run had ended by the time that it was stored whole. */
	if (!run_filter_takes(t->filter, &stored->item, stored->finished ? stored->changed : NEVER))
		return 0;
	scoped_json json_t *entry = item_json(&stored->item);
	scoped_free char *counted =
		text_format("  %u %s", addenda, text_agreeing(addenda, "addendum", "addenda"));
	const int known = find_expiry(t, stored, &expires, e);

	if (known < 0)
		return -1;
	json_merge(entry, json_build("{ss so so so sb so}", "state", state, "files",
				     json_count(stored->files), "bytes", json_count(stored->bytes),
				     "stored", json_time(stored->changed), "held", stored->held,
				     "store_expires", json_time(expires)));
	json_put(entry, "addenda_stored", json_count(addenda));
	scoped_free char *date =
		text_copy(expires == NEVER ? "no date" : clock_format_brief(expires).text);

	if (cli_flag(t->call, "json"))
		cli_print_row(&t->rows, entry);
	else
		printf("%-16s  %s  %-10s%7" PRIu64 "%12s  %.10s%s%s\n", stored->item.name,
		       stored->item.run.text, state, stored->files,
		       units_format_size(stored->bytes).text, known ? date : "?",
		       stored->held ? "  held" : "", addenda ? counted : "");
	return 0;
}

int list_remote(const struct call *call, enum area area, const struct run_filter *filter,
		struct err *e)
{
	const char *name =
		call->operand_count && name_is_valid(call->operands[0]) ? call->operands[0] : NULL;
	scoped_store struct store store = { 0 };
	scoped_file_access struct file_access access = { 0 };
	struct remote_listing table = { call, filter, &store, { "bundles" } };

	if (call->config_error)
		return STATUS_USAGE;
	state_access_for_list(&access, &call->spool);
	if (store_load(&store, &call->config.store, e) < 0 || store_connect(&store, &access, e) < 0)
		return -1;
	if (!cli_flag(call, "json"))
		printf("%-16s  %-25s  %-10s%7s%12s  %s\n", "NAME", "RUN", "STATE", "FILES", "SIZE",
		       "UNTIL");
	if (catalog_each(&store, area, name, print_stored, &table, e) < 0)
		return -1;
	cli_end_rows(call, &table.rows);
	return STATUS_OK;
}
