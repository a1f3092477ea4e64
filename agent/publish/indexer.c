#include "agent/publish/indexer.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "agent/publish/bundle_input.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/process/forked_step.h"
#include "core/text.h"
#include "evidence/addendum.h"
#include "evidence/gaps.h"
#include "evidence/layout.h"
#include "report/report_worker.h"

struct task {
	const struct indexer *indexer;
	const struct bundle_ref *ref;
	const struct item *run;
};

struct index_text {
	struct buffer lines;
	const json_t *manifest; /* the bundle's */
	const char *verdict;
};

/* Takes over more. */
static void add_row(struct index_text *text, int64_t time, const char *kind, const char *value,
		    json_t *more)
{
	scoped_json json_t *row = index_row(text->manifest, text->verdict, time, kind, value);

	json_merge(row, more);
	scoped_free char *line = json_line(row);

	buffer_text(&text->lines, line);
}

/* It has every column, so that a reader which guesses the schema from it misses none. */
static void add_first_row(struct index_text *text, uint32_t addendum, const char *hash)
{
	const json_t *m = text->manifest;
	const int64_t ended = json_get_time(m, "ended", NEVER);

	add_row(text, json_get_time(m, "started", ended), "run", hash,
		json_build("{ss sn sn sn sn sn sn sn so ss so si}", "source",
			   addendum ? "addendum" : "bundle", "name", "address", "port", "protocol",
			   "action", "excuse", "detail", "ended", json_time(ended), "completeness",
			   completeness_name(completeness_of(m)), "addendum", json_count(addendum),
			   "format", INDEX_FORMAT));
}

static void add_hash(struct index_text *text, int64_t time, const char *hash, const char *source,
		     const char *file)
{
	if (digest_is_hex(hash))
		add_row(text, time, "sha256", hash,
			json_build("{ss ss*}", "source", source, "detail", *file ? file : NULL));
}

/* What the operator added: manifest and folder are the bundle's own, or an addendum's. */
static int add_annotations(struct index_text *text, const json_t *manifest, const char *folder,
			   const char *seal, struct err *e)
{
	const bool is_addendum = manifest != text->manifest;
	const int64_t time = json_get_time(manifest, is_addendum ? "time" : "started", NEVER);
	scoped_free char *path = text_format("%s/" BUNDLE_SUMS, folder);
	scoped_json json_t *listed = json_build("{}");
	size_t len;
	scoped_free char *sums = io_slurp_at(AT_FDCWD, path, BUNDLE_SUMS_MAX, &len);

	if (!sums || !text_equal(digest_of(sums, len).hex, seal) ||
	    !layout_read_sums(sums, len, listed))
		return err_set(e, sums ? EBADMSG : errno, "cannot read %s", path);
	json_each_member(json_object_get(manifest, "labels"), key, value) {
		scoped_free char *label = text_format("%s=%s", key, json_as_text(value));

		add_row(text, time, "label", label,
			json_build("{ss}", "source", is_addendum ? "addendum" : "manifest"));
	}
	json_each_item(json_object_get(manifest, "attachments"), i, attachment) {
		const char *file = json_get_text(attachment, "file");

		add_hash(text, time, json_get_text(listed, file), "attachment", file);
	}
	return 0;
}

static void add_job(struct index_text *text)
{
	const json_t *job = json_object_get(text->manifest, "job");
	const int64_t time = json_get_time(text->manifest, "started", NEVER);

	add_hash(text, time, json_get_text(job, "sample_sha256"), "sample",
		 json_get_text(job, "sample_name"));
	add_hash(text, time, json_get_text(job, "image_sha256"), "image", "");
	json_each_item(json_object_get(job, "results"), i, file)
		add_hash(text, time, json_get_text(file, "sha256"), "result",
			 json_get_text(file, "file"));
}

/* Returns its rows, or NULL. */
static char *decode(const struct input *input, const char **verdict, struct err *e)
{
	scoped_fd int rows = io_memory_file("", 0);
	struct input alone = *input;
	const struct report_request request = { { TASK_INDEX },
						.inputs = { &alone },
						.outputs = { rows, -1, -1, -1 },
						.output_limit = INDEX_DECODED_MAX };
	struct report_result result = { 0 };

	alone.addenda = NULL;
	const int decoded = rows < 0 ? err_set(e, errno, "cannot start the decoder")
				     : report_worker_run(&request, &result, e);

	names_free(&result.left_out);
	if (decoded < 0)
		return NULL;
	*verdict = verdict_name(result.outcome.verdict.level);
	char *text = lseek(rows, 0, SEEK_SET) == 0 ? io_slurp(rows, INDEX_DECODED_MAX, NULL) : NULL;

	if (!text)
		err_set(e, errno, "cannot read the decoder's rows");
	return text;
}

static bool is_due(const struct indexer *x, const struct item *item)
{
	scoped_free char *path = index_path(x->spool, item, INDEX_SUFFIX);

	return x->again || access(path, F_OK) < 0;
}

static int write_for_bundle(const struct task *t, const struct input *input, struct err *e)
{
	struct index_text text = { .manifest = input->manifest };
	scoped_free char *rows = decode(input, &text.verdict, e);

	if (!rows)
		return -1;
	add_first_row(&text, 0, input->seal.hex);
	add_job(&text);
	int result = add_annotations(&text, input->manifest, t->ref->path, input->seal.hex, e);

	buffer_text(&text.lines, rows);
	if (result == 0)
		result = index_write(t->indexer->spool, t->run, &text.lines, e);
	buffer_free(&text.lines);
	return result;
}

static int write_for_addendum(const struct task *t, const struct input *input,
			      const json_t *addendum, struct err *e)
{
	const struct spool *spool = t->indexer->spool;
	struct item item = *t->run;

	item.addendum = (uint32_t)json_get_count(addendum, "number");
	if (!is_due(t->indexer, &item))
		return 0;
	scoped_json json_t *first = index_first_row(spool, t->run);
	scoped_free char *addenda = addenda_path(spool, t->ref);
	scoped_free char *folder = text_format("%s/" ITEM_ADDENDUM_FORMAT, addenda, item.addendum);
	struct index_text text = { .manifest = input->manifest,
				   .verdict = json_get_text(first, "verdict") };
	const char *seal = json_get_text(addendum, "sha256");

	if (!first)
		return err_set(e, 0, "its index cannot be read");
	add_first_row(&text, item.addendum, seal);
	int result = add_annotations(&text, addendum, folder, seal, e);

	if (result == 0)
		result = index_write(spool, &item, &text.lines, e);
	buffer_free(&text.lines);
	return result;
}

static int write_indexes(void *context, struct err *e)
{
	const struct task *t = context;
	const struct indexer *x = t->indexer;
	scoped_keyring struct keyring usual = { 0 };
	scoped_input struct input input = { .fd = -1 };

	if (spool_is_full(x->spool))
		return err_set(e, ENOSPC, "cannot write in %s", x->spool->path);
	scoped_fd int turn = index_lock(x->spool, e);

	if (turn < 0 ||
	    (!x->ring && keyring_add_usual(&usual, x->spool, x->config->trusted_keys, e) < 0) ||
	    bundle_input_open(&input, x->spool, t->ref, x->ring ? x->ring : &usual, e) < 0)
		return -1;
	if (input.live || !text_equal(json_get_text(input.manifest, "name"), t->run->name) ||
	    !text_equal(json_get_text(input.manifest, "run"), t->run->run.text))
		return err_set(e, 0, "%s has changed meanwhile", t->ref->path);
	if (is_due(x, t->run) && write_for_bundle(t, &input, e) < 0)
		return -1;
	json_each_item(input.addenda, i, addendum) {
		if (write_for_addendum(t, &input, addendum, e) < 0)
			return -1;
	}
	return 0;
}

static void tell(const struct indexer *x, const struct item *run, const struct err *why)
{
	if (x->listen)
		x->listen(x->context, run, why);
	else if (why && why->code != EINPROGRESS)
		log_line("cannot index %s: %s", item_format(run).text, why->text);
}

void indexer_run_one(struct indexer *x, const struct bundle_ref *ref, const struct item *run)
{
	struct err e;
	const bool made = forked_step_call(write_indexes, &(struct task){ x, ref, run }, &e) == 0;

	x->made += made;
	/* cleanup may have removed it meanwhile. */
	if (made || access(ref->path, F_OK) == 0)
		tell(x, run, made ? NULL : &e);
}

struct walk {
	struct indexer *indexer;
	const struct index_list *known;
	struct item last; /* that was tried, so that it is tried once for all its addenda */
};

static int index_if_unknown(void *context, const struct item *item, struct err *e)
{
	struct walk *walk = context;
	struct indexer *x = walk->indexer;
	const struct item run = item_in(item, AREA_EVIDENCE);

	if (index_list_has(walk->known, item) || item_equal(&run, &walk->last) ||
	    (item->addendum && !index_list_has(walk->known, &run)) ||
	    (x->wants && !x->wants(x->context, &run)))
		return 0;
	const enum item_state state = item_state(x->spool, &run);
	scoped_bundle_ref struct bundle_ref ref = item_ref(x->spool, &run);

	walk->last = run;
	if (state == ITEM_OPEN) {
		err_as(e, STATUS_LATER, "it is not sealed yet");
		e->code = EINPROGRESS;
		tell(x, &run, e);
	} else if (state != ITEM_ABSENT) {
		indexer_run_one(x, &ref, &run);
	}
	return 0;
}

int indexer_run(struct indexer *x, const struct index_list *known, struct err *e)
{
	struct walk walk = { x, known };

	if (item_each(x->spool, AREA_EVIDENCE, index_if_unknown, &walk, e) < 0)
		return -1;
	return item_each_addendum(x->spool, NULL, index_if_unknown, &walk, e);
}

int indexer_catch_up(struct indexer *x, struct err *e)
{
	scoped_index_list struct index_list known = { 0 };

	if (!key_host_is_readable(x->spool) || spool_is_full(x->spool))
		return 0;
	return index_list_read(&known, x->spool, e) < 0 ? -1 : indexer_run(x, &known, e);
}

static int stop_if_due(void *indexer, const struct item *item, struct err *e)
{
	(void)e;
	return is_due(indexer, item) ? -1 : 0;
}

void indexer_before_removal(void *indexer, const struct item *run)
{
	struct indexer *x = indexer;
	scoped_bundle_ref struct bundle_ref ref = item_ref(x->spool, run);

	if (key_host_is_readable(x->spool) && !spool_is_full(x->spool) &&
	    (is_due(x, run) || item_each_addendum(x->spool, run, stop_if_due, x, ERR_IGNORED) < 0))
		indexer_run_one(x, &ref, run);
}
