#include <inttypes.h>
#include <stdio.h>

#include "agent/host/run_lock.h"
#include "agent/publish/indexer.h"
#include "cli/filter_flags.h"
#include "cli/list_remote.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/addendum.h"
#include "evidence/capture_facts.h"
#include "retention/expiry_date.h"

/* How much a listing indexes for the sake of its verdicts, so that it stays a matter of seconds. */
#define ON_THE_WAY_MAX 32
#define ON_THE_WAY_BYTES_MAX (256 * MIB)

struct run_listing {
	const struct call *call;
	const struct run_filter *filter;
	const json_t *labels; /* the KEY=VALUE that a run must all have */
	int name_width;
	struct json_rows rows;
	size_t indexed; /* on the way */
	uint64_t indexed_bytes;
	size_t unjudged; /* sealed bundles whose verdict is not known */
};

static void ignore_attempt(void *context, const struct item *item, const struct err *why)
{
	(void)context, (void)item, (void)why;
}

static void index_on_the_way(struct run_listing *table, const struct item *item)
{
	const struct call *call = table->call;
	struct indexer indexer = { &call->config, &call->spool, .listen = ignore_attempt };

	if (table->indexed == ON_THE_WAY_MAX || call->config_error ||
	    !key_host_is_readable(&call->spool))
		return;
	const uint64_t bytes = item_size(&call->spool, item);
	scoped_bundle_ref struct bundle_ref ref = item_ref(&call->spool, item);

	if (table->indexed_bytes + bytes > ON_THE_WAY_BYTES_MAX)
		return;
	table->indexed++;
	table->indexed_bytes += bytes;
	indexer_run_one(&indexer, &ref, item);
}

/* Null if it is not known. */
static json_t *find_verdict(struct run_listing *table, const struct item *item)
{
	const struct spool *spool = &table->call->spool;
	scoped_json json_t *source = item->area == AREA_EXPORTS ? item_manifest(spool, item)
								: index_first_row(spool, item);

	if (!source && item->area == AREA_EVIDENCE) {
		index_on_the_way(table, item);
		source = index_first_row(spool, item);
		table->unjudged += !source;
	}
	return json_text(json_string_value(json_object_get(source, "verdict")));
}

static bool has_label(const json_t *holder, const char *assignment)
{
	scoped_free char *key = text_format("%.*s", (int)strcspn(assignment, "="), assignment);
	const char *value =
		json_string_value(json_object_get(json_object_get(holder, "labels"), key));

	return value && text_equal(value, assignment + strlen(key) + 1);
}

/* A run that is not sealed has its labels in its journal. */
static bool has_labels(const struct run_listing *table, const struct item *item,
		       const json_t *entry)
{
	const struct spool *spool = &table->call->spool;
	scoped_json json_t *journal =
		json_array_size(table->labels) && !json_object_get(entry, "labels")
			? spool_read_journal(spool, item->name, item->run.text)
			: NULL;

	json_each_item(table->labels, i, label) {
		bool found = has_label(journal ? json_object_get(journal, "manifest") : entry,
				       json_as_text(label));

		json_each_item(json_object_get(entry, "addenda"), k, addendum)
			found |= has_label(addendum, json_as_text(label));
		if (!found)
			return false;
	}
	return true;
}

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
	if (*json_get_text(entry, key))
		return json_get_text(entry, key);
	return json_object_get(entry, key) ? otherwise : "?";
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
		cli_print_field(*json_get_text(entry, "verdict") ? json_get_text(entry, "verdict")
								 : "?",
				14);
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
	const bool is_sealed = text_equal(json_get_text(entry, "state"), "sealed");

	(void)e;
	if (!run_filter_takes(table->filter, item, json_get_time(entry, "ended", NEVER)) ||
	    !has_labels(table, item, entry))
		return 0;
	json_put(entry, "verdict", is_sealed ? find_verdict(table, item) : json_null());
	if (!run_filter_takes_verdict(table->filter, json_get_text(entry, "verdict")))
		return 0;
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

static int find_guests(const struct run_listing *table, enum area area, struct names *guests,
		       struct err *e)
{
	scoped_names struct names all = { 0 };

	if (spool_guests(&table->call->spool, item_area_name(area), &all, e) < 0)
		return -1;
	for (size_t i = 0; i < all.count; i++) {
		if (run_filter_takes_guest(table->filter, all.items[i]))
			names_add(guests, all.items[i]);
	}
	return 0;
}

/* Rows are printed as they are read, so that memory does not grow with the evidence. */
static int list_here(struct run_listing *table, enum area area, struct err *e)
{
	const struct call *call = table->call;
	scoped_names struct names guests = { 0 };

	if (find_guests(table, area, &guests, e) < 0)
		return -1;
	table->name_width = widest(&guests);
	if (!cli_flag(call, "json"))
		printf("%-*s  %-25s  %-10s%10s%8s  %-10s  %-10s  %-14s%s\n", table->name_width,
		       "NAME", "RUN", "STATE", "FRAMES", "LOST", "HERE UNTIL", "IN STORE",
		       "VERDICT", "ENDED BY");
	for (size_t i = 0; i < guests.count; i++) {
		if (item_each_of(&call->spool, area, guests.items[i], print_item, table, e) < 0)
			return -1;
	}
	cli_end_rows(call, &table->rows);
	if (table->unjudged)
		log_line("the verdict of %zu bundle%s is not known; 'tapwitness index' finds it, "
			 "or says why not",
			 table->unjudged, text_plural(table->unjudged));
	return table->unjudged && table->filter->verdicts.count ? STATUS_LATER : STATUS_OK;
}

static int list(struct call *call, struct err *e)
{
	const enum area area = cli_flag(call, "exports") ? AREA_EXPORTS : AREA_EVIDENCE;
	const char *glob = call->operands[0];
	scoped_run_filter struct run_filter filter = { 0 };
	scoped_json json_t *labels = cli_labels(call, e);

	if (!labels || cli_read_filter(call, &filter, e) < 0 ||
	    (glob && cli_add_guests(&filter, glob, e) < 0))
		return -1;
	if (!cli_flag(call, "remote"))
		return list_here(
			&(struct run_listing){ call, &filter, labels, .rows = { "bundles" } }, area,
			e);
	if (json_array_size(labels) || filter.verdicts.count)
		return err_usage(e, "the store's listing has no labels or verdicts; use "
				    "'tapwitness search --remote'");
	return list_remote(call, area, &filter, e);
}

const struct verb verb_list = {
	.name = "list",
	.operands = "[GLOB]",
	.operand_help = OPERANDS({ "GLOB", "a guest's name, or a pattern such as 'ci-*'" }),
	.summary = "List the bundles on this host, or in the store",
	.details = "Oldest first, as their manifests and indexes describe them, with the day on "
		   "which each copy goes. Only verify checks a bundle.",
	.flags =
		FLAGS({ "remote", NULL, "list the store, with every host's bundles" },
		      { "expiry", NULL, "with --remote, ask when each goes: one request a bundle" },
		      { "exports", NULL, "list the exports instead" },
		      { "label", "KEY=VALUE", "only runs with this label; may be repeated" },
		      { FLAG_SINCE }, { FLAG_UNTIL }, { FLAG_VERDICT }, { FLAG_JSON }),
	.operand_count = { 0, 1 },
	.lenient = true,
	.run = list,
};
