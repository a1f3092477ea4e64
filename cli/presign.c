#include <stdio.h>
#include <strings.h>

#include "cli/cli.h"
#include "core/clock.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "report/export.h"
#include "upload/fetch.h"

#define KEY_MAX 1024

static void print_url(const struct store *store, const char *method, const char *key,
		      int64_t lifetime)
{
	scoped_free char *url = store_presign(store, method, key, lifetime);

	printf("%s\n", url);
}

/*
 * The latest run is this host's, if it has any. An older one that was exported must not stand in.
 */
static int presign_report(const struct call *call, struct store *store, int64_t lifetime,
			  struct err *e)
{
	const char *run = cli_flag(call, "report");
	struct item item;
	struct object object;
	const bool is_here = item_find(&call->spool, run, &item, ERR_IGNORED) == 0;

	if (spool_check_latest(&call->spool, run, e) < 0 ||
	    store_open(store, &call->config.store, e) < 0 ||
	    (!is_here && fetch_find(store, AREA_EVIDENCE, run, &item, e) < 0))
		return -1;
	const struct item export = item_in(&item, AREA_EXPORTS);
	scoped_free char *key = store_key(store, &export, "/", EXPORT_PAGE);
	const int present = object_head(store, key, NULL, &object, e);

	if (present == 0)
		return err_set(e, 0,
			       "the store has no report of %s; 'tapwitness export' makes one, and "
			       "'tapwitness upload' stores it",
			       item_format(&item).text);
	if (present > 0)
		print_url(store, "GET", key, lifetime);
	return present < 0 ? -1 : STATUS_OK;
}

static int presign_key(const struct call *call, struct store *store, int64_t lifetime,
		       struct err *e)
{
	const bool puts = strcasecmp(call->operands[0], "put") == 0;
	const char *key = call->operands[1];

	if (!puts && strcasecmp(call->operands[0], "get") != 0)
		return err_usage(e, "write 'presign get KEY' or 'presign put KEY'");
	if (!*key || strlen(key) > KEY_MAX || !text_is_utf8(key))
		return err_usage(e, "a key is UTF-8 text of 1 to %d bytes", KEY_MAX);
	if (store_load(store, &call->config.store, e) < 0)
		return -1;
	print_url(store, puts ? "PUT" : "GET", key, lifetime);
	return STATUS_OK;
}

static int presign(struct call *call, struct err *e)
{
	const char *expires = cli_flag(call, "expires") ? cli_flag(call, "expires") : "10m";
	const bool for_report = cli_flag(call, "report");
	scoped_store struct store store = { 0 };
	int64_t lifetime;

	if (call->operand_count != (for_report ? 0 : 2))
		return err_usage(
			e, "write 'presign get KEY', 'presign put KEY' or 'presign --report RUN'");
	if (units_duration(expires, &lifetime, e) < 0)
		return err_wrap(e, "--expires");
	if (lifetime < SECOND || lifetime > 7 * DAY)
		return err_usage(e, "--expires must be from 1s to 7d, which is S3's limit");
	return (for_report ? presign_report : presign_key)(call, &store, lifetime, e);
}

const struct verb verb_presign = {
	.name = "presign",
	.operands = "[get|put KEY]",
	.operand_help =
		OPERANDS({ "get|put", "whether the URL reads or writes" },
			 { "KEY", "the whole key, as in samples/SHA256; no prefix is added" }),
	.summary = "Print a URL that reads or writes one key for a while",
	.details =
		"Whoever has the URL needs no credentials. Only --report asks the store anything.",
	.flags = FLAGS({ "report", "RUN", "the page of that run's export, which must be stored" },
		       { "expires", "TIME", "how long it works (10m; at most 7d)" }),
	.operand_count = { 0, 2 },
	.run = presign,
};
