#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "agent/publish/indexer.h"
#include "cli/trust.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/layout.h"
#include "evidence/ledger.h"

struct index_output {
	const struct call *call;
	struct json_rows rows;
	struct map failed; /* by run, so that no round tries one again */
	enum status status;
};

static bool has_not_failed(void *context, const struct item *run)
{
	const struct index_output *out = context;

	return !map_find_text(&out->failed, item_format(run).text);
}

static void print_outcome(void *context, const struct item *run, const struct err *why)
{
	struct index_output *out = context;
	scoped_free char *path = index_path(&out->call->spool, run, INDEX_SUFFIX);
	scoped_json json_t *row = json_build("{ss so so}", "run", item_format(run).text, "path",
					     json_text(why ? NULL : path), "error",
					     json_text(why ? why->text : NULL));

	if (why && why->code == EINPROGRESS)
		return;
	if (why) {
		map_add_text(&out->failed, item_format(run).text, NULL);
		log_line("cannot index %s: %s", item_format(run).text, why->text);
		out->status = status_worse(out->status, why->status);
	}
	if (cli_flag(out->call, "json"))
		cli_print_row(&out->rows, row);
	else if (!why)
		printf("%s\n", path);
}

/* One that lies elsewhere says itself which run it is. The indexer checks that. */
static int identify(const struct spool *spool, const struct bundle_ref *ref, struct item *run,
		    struct err *e)
{
	scoped_free char *path = text_format("%s/" BUNDLE_MANIFEST, ref->path);
	scoped_json json_t *manifest = json_read_at(AT_FDCWD, path, BUNDLE_MANIFEST_MAX);
	scoped_free char *id = text_format("%s/%s", json_get_text(manifest, "name"),
					   json_get_text(manifest, "run"));

	*run = item_of_ref(ref);
	if (ref->name[0] && item_state(spool, run) == ITEM_OPEN)
		return err_as(e, STATUS_LATER, "%s is not sealed yet", ref->path);
	if (!ref->name[0] && !item_parse(id, AREA_EVIDENCE, run))
		return err_set(e, 0, "%s has no manifest that names a run", ref->path);
	return 0;
}

static int index_named(const struct call *call, struct indexer *indexer, struct keyring *ring,
		       struct err *e)
{
	scoped_bundle_ref struct bundle_ref ref = { 0 };
	struct item run;

	if (spool_find(&call->spool, call->operands[0], &ref, e) < 0 ||
	    identify(&call->spool, &ref, &run, e) < 0 ||
	    cli_load_keyring(call, ref.path, ring, e) < 0 || spool_prepare(&call->spool, e) < 0)
		return -1;
	indexer->ring = ring;
	indexer->again = true;
	indexer_run_one(indexer, &ref, &run);
	return 0;
}

/* Until a round finds nothing new, since a seal does not start the unit while it runs. */
static int index_all(const struct call *call, struct indexer *indexer, struct keyring *ring,
		     struct err *e)
{
	scoped_index_list struct index_list known = { 0 };
	size_t before;

	if (cli_flag(call, "key") && cli_load_keyring(call, NULL, ring, e) < 0)
		return -1;
	indexer->ring = ring->paths.count ? ring : NULL;
	if (index_list_read(&known, &call->spool, e) < 0)
		return -1;
	do {
		before = known.count;
		if (indexer_run(indexer, &known, e) < 0 ||
		    index_list_read(&known, &call->spool, e) < 0)
			return -1;
	} while (known.count > before);
	return 0;
}

static int make_indexes(struct call *call, struct err *e)
{
	struct index_output out = { call, { "indexes" } };
	struct indexer indexer = { &call->config, &call->spool,   NULL,
				   print_outcome, has_not_failed, &out };
	scoped_keyring struct keyring ring = { 0 };

	if (ledger_catch_up(&call->spool, &call->config.store, &call->config.retention, e) < 0)
		out.status = log_error(e);
	const int result =
		(call->operand_count ? index_named : index_all)(call, &indexer, &ring, e);

	map_free(&out.failed);
	if (indexer.made)
		spool_note_seal(&call->spool);
	cli_end_rows(call, &out.rows);
	return result < 0 ? -1 : (int)out.status;
}

const struct verb verb_index = {
	.name = "index",
	.operands = "[RUN]",
	.operand_help = OPERANDS({ OPERAND_BUNDLE }),
	.summary = "Make the indexes that search reads",
	.details = "Indexes every sealed bundle and addendum that has no index, and prints the "
		   "paths. With RUN, which may be the path of a fetched bundle, it makes that "
		   "run's afresh. Exits 3 if a seal is broken. The package runs it at each seal.",
	.flags = FLAGS({ FLAG_KEY }, { FLAG_JSON }),
	.operand_count = { 0, 1 },
	.run = make_indexes,
};
