#include <inttypes.h>
#include <stdio.h>

#include "agent/host/run_lock.h"
#include "cli/list_remote.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/addendum.h"
#include "evidence/capture_facts.h"
#include "retention/expiry_date.h"

struct run_listing {
	const struct call *call;
	int name_width;
	struct json_rows rows;
};

static json_t *describe_sealed(json_t *entry, const json_t *manifest)
{
	static const char *const copied[] = { "started", "ended", "end_reason", "completeness",
					      "labels" };
	static const char *const summed[] = { "frames_from_guest", "frames_to_guest",
					      "frames_lost" };

	json_copy_members(entry, manifest, copied, ARRAY_LEN(copied));
	for (size_t i = 0; i < ARRAY_LEN(summed); i++) {
		uint64_t sum = 0;

		json_each_item(json_object_get(manifest, "interfaces"), n, interface)
			sum += json_get_count(interface, summed[i]);
		json_put(entry, summed[i], json_count(sum));
	}
	json_put(entry, "capture", json_text(capture_mode(manifest)));
	json_put(entry, "frames_held", frames_held_json(frames_held_in(manifest)));
	return entry;
}

static json_t *describe_expiry_date(const struct call *call, const struct item *item,
				    const json_t *manifest)
{
	struct expiry_date s;

	expiry_date_read(&call->spool, &call->config.store, &call->config.retention, item, manifest,
			 &s);
	return json_build("{ss sb so so so ss}", "class", storage_class_name(s.class), "held",
			  s.held, "stored", json_time(s.stored ? s.receipt.stored : NEVER),
			  "store_expires", json_time(s.stored ? s.receipt.expires : NEVER),
			  "local_expires", json_time(s.goes), "local_reason", s.reason);
}

static json_t *describe(const struct call *call, const struct item *item)
{
	const enum item_state state = item_state(&call->spool, item);
	scoped_free char *path = item_path(&call->spool, item);
	scoped_json json_t *manifest =
		state == ITEM_SEALED ? item_manifest(&call->spool, item) : NULL;
	const char *word = state == ITEM_SEALED ? "damaged" : "unsealed";
	json_t *entry = item_json(item);

	if (state == ITEM_OPEN)
		word = run_lock_is_live(&call->spool, item->name) ? "live" : "dead";
	json_merge(entry, json_build("{so ss}", "path", json_text(path), "state",
				     manifest ? "sealed" : word));
	/* With a broken configuration the dates would be those of the defaults. */
	if (manifest && !call->config_error)
		json_merge(entry, describe_expiry_date(call, item, manifest));
	if (manifest && item->area == AREA_EVIDENCE)
		json_put(entry, "addenda", addenda_describe(&call->spool, item));
	return manifest ? describe_sealed(entry, manifest) : entry;
}

static const char *until(const json_t *entry, const char *key, const char *otherwise)
{
	return *json_get_text(entry, key)    ? json_get_text(entry, key)
	       : json_object_get(entry, key) ? otherwise
					     : "?";
}

static void print_row(const json_t *entry, int name_width)
{
	const bool sealed = text_equal(json_get_text(entry, "state"), "sealed");

	printf("%-*s  %s  ", name_width, json_get_text(entry, "name"), json_get_text(entry, "run"));
	cli_print_field(json_get_text(entry, sealed ? "completeness" : "state"), sealed ? 10 : 0);
	if (sealed) {
		printf("%10" PRIu64 "%8" PRIu64 "  %-10.10s  %-10.10s  ",
		       json_get_count(entry, "frames_from_guest") +
			       json_get_count(entry, "frames_to_guest"),
		       json_get_count(entry, "frames_lost"),
		       until(entry, "local_expires",
			     json_get_flag(entry, "held") ? "held" : "kept"),
		       until(entry, "store_expires",
			     *json_get_text(entry, "stored") ? "no date" : "-"));
		cli_print_field(json_get_text(entry, "end_reason"), 0);
	}
	json_each_member(json_object_get(entry, "labels"), key, value) {
		scoped_free char *label = text_format("  %s=%.70s", key, json_as_text(value));

		cli_print_field(label, 0);
	}
	putchar('\n');
	cli_print_addenda(json_object_get(entry, "addenda"), "  addendum ");
}

static int print_item(void *context, const struct item *item, struct err *e)
{
	struct run_listing *table = context;
	scoped_json json_t *entry = describe(table->call, item);

	(void)e;
	if (cli_flag(table->call, "json"))
		cli_print_row(&table->rows, entry);
	else
		print_row(entry, table->name_width);
	return 0;
}

static int widest(const struct names *guests)
{
	size_t width = strlen("NAME");

	for (size_t i = 0; i < guests->count; i++)
		width = strlen(guests->items[i]) > width ? strlen(guests->items[i]) : width;
	return (int)width;
}

/* Rows are printed as they are read, so that memory does not grow with the evidence. */
static int list(struct call *call, struct err *e)
{
	const enum area area = cli_flag(call, "exports") ? AREA_EXPORTS : AREA_EVIDENCE;
	const char *name = call->operands[0];
	scoped_names struct names guests = { 0 };

	if (name && name_check(name, "guest name", e) < 0)
		return -1;
	if (cli_flag(call, "remote"))
		return list_remote(call, area, name, e);
	if (name)
		names_add(&guests, name);
	else if (spool_guests(&call->spool, item_area_name(area), &guests, e) < 0)
		return -1;

	struct run_listing table = { call, widest(&guests), { "bundles" } };

	if (!cli_flag(call, "json"))
		printf("%-*s  %-25s  %-10s%10s%8s  %-10s  %-10s  %s\n", table.name_width, "NAME",
		       "RUN", "STATE", "FRAMES", "LOST", "HERE UNTIL", "IN STORE", "ENDED BY");
	for (size_t i = 0; i < guests.count; i++) {
		if (item_each_of(&call->spool, area, guests.items[i], print_item, &table, e) < 0)
			return -1;
	}
	cli_end_rows(call, &table.rows);
	return STATUS_OK;
}

const struct verb verb_list = {
	.name = "list",
	.operands = "[NAME]",
	.summary = "List the bundles on this host, or in the store",
	.details = "Oldest first, as their manifests describe them, with the day on which each\n"
		   "copy goes. Only verify checks a bundle.",
	.flags =
		FLAGS({ "remote", NULL, "list the store, with every host's bundles" },
		      { "expiry", NULL, "with --remote, ask when each goes: one request a bundle" },
		      { "exports", NULL, "list the exports instead" }, { FLAG_JSON }),
	.operand_count = { 0, 1 },
	.lenient = true,
	.run = list,
};
