#include "evidence/hold.h"

#include <stdio.h>

#include "cli/cli.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/process/forked_step.h"
#include "core/text.h"
#include "evidence/layout.h"
#include "evidence/progress.h"
#include "upload/catalog.h"
#include "upload/fetch.h"
#include "upload/remote_hold.h"
#include "upload/state_access.h"

#define REASON_MAX 1024

struct hold_listing {
	const struct call *call;
	struct json_rows rows;
};

static int print_hold(void *context, const struct item *item, struct err *e)
{
	struct hold_listing *t = context;
	scoped_json json_t *note = hold_read(&t->call->spool, item);
	scoped_json json_t *row = item_json(item);

	(void)e;
	if (json_is_object(note))
		json_merge(row, json_incref(note));
	if (cli_flag(t->call, "json")) {
		cli_print_row(&t->rows, row);
		return 0;
	}
	printf("%s  since %.10s  ", item_format(item).text, json_get_text(row, "time"));
	cli_print_field(json_get_text(row, "reason"), 0);
	putchar('\n');
	return 0;
}

static int list_holds(const struct call *call, struct err *e)
{
	struct hold_listing table = { call, { "holds" } };

	if (hold_each(&call->spool, print_hold, &table, e) < 0)
		return -1;
	cli_end_rows(call, &table.rows);
	return STATUS_OK;
}

struct hold_search {
	const char *name;
	struct item found;
	size_t count;
};

static int match_hold(void *context, const struct item *item, struct err *e)
{
	struct hold_search *s = context;

	if (!text_equal(item->name, s->name) && !text_equal(item->run.text, s->name))
		return 0;
	s->found = *item;
	return s->count++
		       ? err_usage(e, "%s has several holds; 'tapwitness hold' lists their run ids",
				   s->name)
		       : 0;
}

struct id_search {
	const struct call *call;
	struct item found;
};

static int find_in_store(void *context, struct err *e)
{
	struct id_search *s = context;
	scoped_store struct store store = { 0 };
	const char *id = s->call->operands[0];

	if (store_open(&store, &s->call->config.store, e) < 0)
		return -1;
	if (fetch_find(&store, AREA_EVIDENCE, id, &s->found, e) == 0)
		return STATUS_OK;
	return store_is_halted(&store, ERR_IGNORED) || e->status != STATUS_FAILURE
		       ? -1
		       : fetch_find(&store, AREA_EXPORTS, id, &s->found, e);
}

/* Returns the exit status. Of the child's word, only a guest's name is taken. */
static int find_stored_id(const struct call *call, struct item *item, struct err *e)
{
	struct id_search s = { call };
	const int status = forked_step_run(find_in_store, &s, &s.found, sizeof(s.found), e);
	scoped_free char *run =
		text_format("%.*s/%s", NAME_LEN_MAX, s.found.name, call->operands[0]);

	if (status == STATUS_OK && !item_parse(run, AREA_EVIDENCE, item))
		return err_set(e, 0, "the store has no run %s", call->operands[0]);
	return status;
}

/* Returns the exit status. By its id, a run may be one that only the store still has. */
static int find_run(const struct call *call, struct item *item, struct err *e)
{
	const char *rest = item_parse(call->operands[0], AREA_EVIDENCE, item);
	struct hold_search search = { call->operands[0] };

	if (rest && !*rest)
		return 0;
	/* The guest may have run again since. */
	if (cli_flag(call, "release") && hold_each(&call->spool, match_hold, &search, e) < 0)
		return -1;
	*item = search.found;
	if (search.count || item_find(&call->spool, call->operands[0], item, e) == 0)
		return 0;
	if (!spool_is_id(call->operands[0]) || e->status == STATUS_USAGE)
		return -1;
	if (item_each(&call->spool, AREA_EXPORTS, match_hold, &search, e) < 0)
		return -1;
	*item = item_in(&search.found, AREA_EVIDENCE);
	if (search.count)
		return 0;
	return call->config.store.endpoint ? find_stored_id(call, item, e) : -1;
}

static bool is_whole_here(const struct spool *spool, const struct item *item)
{
	scoped_json json_t *manifest = item_manifest(spool, item);
	scoped_json json_t *dropped = progress_dropped(spool, item);

	return item_state(spool, item) != ITEM_ABSENT &&
	       !json_object_get(manifest, BUNDLE_DROPPED) && !json_object_size(dropped);
}

static bool is_here(const struct spool *spool, const struct item *item)
{
	const struct item export = item_in(item, AREA_EXPORTS);

	return item_state(spool, item) != ITEM_ABSENT || item_state(spool, &export) != ITEM_ABSENT;
}

static int is_in_store(struct store *store, const struct item *item, struct err *e)
{
	return store->settings ? catalog_has_run(store, item, e) : 0;
}

/* Does nothing if it is open, or if none is configured. */
static int open_store(const struct call *call, struct store *store, struct err *e)
{
	scoped_file_access struct file_access access = { 0 };

	if (store->settings || !call->config.store.endpoint)
		return 0;
	state_access_for_hold(&access, &call->spool);
	return store_load(store, &call->config.store, e) < 0 ? -1
							     : store_connect(store, &access, e);
}

static int place_here(const struct call *call, struct store *store, const struct item *item,
		      const char *reason, struct err *e)
{
	int remote = 0;

	if (!is_here(&call->spool, item))
		remote = open_store(call, store, e) < 0 ? -1 : is_in_store(store, item, e);

	scoped_fd int lock = remote < 0 ? -1 : spool_lock(&call->spool, e);

	if (lock < 0)
		return -1;
	if (!remote && !is_here(&call->spool, item))
		return err_set(e, 0, "no bundle '%s' here%s; see 'tapwitness list'",
			       item_format(item).text,
			       call->config.store.endpoint ? " or in the store" : "");
	return hold_place(&call->spool, item, reason, e);
}

static void print_remote_hold(const struct remote_hold *remote)
{
	if (remote->legal)
		printf("The store has %zu object%s under legal hold.\n", remote->objects,
		       text_plural(remote->objects));
	else if (remote->expires != NEVER)
		printf("The store has no legal hold: the bucket will still delete its copy on "
		       "%.10s.\n",
		       clock_format_brief(remote->expires).text);
	else
		printf("The store has no legal hold, and names no date: any lifecycle rule will "
		       "still delete its copy.\n");
}

static int place(const struct call *call, const struct item *item, const char *reason,
		 struct err *e)
{
	scoped_store struct store store = { 0 };
	scoped_json json_t *out = item_json(item);
	struct remote_hold remote = { .expires = NEVER };

	if (place_here(call, &store, item, reason, e) < 0)
		return -1;
	if (call->config.store.endpoint &&
	    (open_store(call, &store, e) < 0 ||
	     remote_hold_place(&call->spool, &store, item, &remote, e) < 0))
		return err_wrap(
			e, "it is held on this host only, until 'tapwitness upload' gets through");
	if (!remote.finished && !is_here(&call->spool, item))
		return err_as(
			e, STATUS_FINDING,
			"it is held, but the store has only a part of it, and this host nothing");
	json_merge(out,
		   json_build("{sb sb so}", "held", true, "legal_hold", remote.legal,
			      "store_expires", json_time(remote.legal ? NEVER : remote.expires)));
	if (cli_flag(call, "json")) {
		cli_print_json(out);
		return STATUS_OK;
	}
	printf("%s is held.\n", item_format(item).text);
	if (store.settings)
		print_remote_hold(&remote);
	if (store.settings && !remote.legal && !is_whole_here(&call->spool, item))
		printf("This host has no whole copy; keep one with 'tapwitness fetch'.\n");
	return STATUS_OK;
}

/* One row for each holder, however many markers and versions it has. */
static json_t *describe_holders(const struct hold_markers *markers)
{
	scoped_names struct names seen = { 0 };
	json_t *rows = json_build("[]");

	for (size_t i = 0; i < markers->count; i++) {
		const struct hold_marker *marker = &markers->items[i];
		const char *host = json_get_text(marker->text, "host");

		if (!marker->holder.id[0] || names_has(&seen, marker->holder.id))
			continue;
		names_add(&seen, marker->holder.id);
		json_push(rows, json_build("{so ss ss}", "host", json_text(*host ? host : NULL),
					   "time", json_get_text(marker->text, "time"), "reason",
					   json_get_text(marker->text, "reason")));
	}
	return rows;
}

static void print_release(const struct call *call, const struct item *item, json_t *others)
{
	scoped_json json_t *out = item_json(item);

	json_merge(out, json_build("{sb sO}", "held", false, "other_holds", others));
	if (cli_flag(call, "json")) {
		cli_print_json(out);
		return;
	}
	printf("%s is released%s\n", item_format(item).text,
	       json_array_size(others) ? " here. The store still holds it for:" : ".");
	json_each_item(others, i, other) {
		const char *host = json_get_text(other, "host");
		scoped_free char *line =
			text_format("  %s  since %.10s  %s", *host ? host : "an older version",
				    json_get_text(other, "time"), json_get_text(other, "reason"));

		cli_print_field(line, 0);
		putchar('\n');
	}
}

/* The store comes first. If that fails half way, the hold stands, and upload restores it there. */
static int release(const struct call *call, const struct item *item, struct err *e)
{
	scoped_store struct store store = { 0 };
	scoped_hold_markers struct hold_markers left = { 0 };
	scoped_json json_t *note = hold_read(&call->spool, item);
	const bool held = hold_exists(&call->spool, item);
	const struct holder holder = held ? hold_holder(note) : (struct holder){ "nobody" };
	int remote = 0;

	if (call->config.store.endpoint &&
	    (open_store(call, &store, e) < 0 ||
	     hold_note_store(&call->spool, item, HOLD_PENDING, e) < 0 ||
	     (remote = remote_hold_release(
		      &store, item, cli_flag(call, "all-hosts") ? NULL : &holder, &left, e)) < 0))
		return err_wrap(e, "it is still held here, but perhaps not in the store; release "
				   "it again, or restore that with 'tapwitness upload'");

	scoped_json json_t *others = describe_holders(&left);

	if (!held && !remote && json_array_size(others))
		return err_set(
			e, 0,
			"%s is not held here, but by another host; release it there, or give "
			"--all-hosts if that host is gone",
			item_format(item).text);
	if (!held && !remote)
		return err_set(e, 0, "%s is not held; 'tapwitness hold' lists what is",
			       item_format(item).text);

	scoped_fd int lock = held ? spool_lock(&call->spool, e) : -1;

	if (held && (lock < 0 || hold_release(&call->spool, item, e) < 0))
		return -1;
	print_release(call, item, others);
	return STATUS_OK;
}

static int hold(struct call *call, struct err *e)
{
	const char *reason = cli_flag(call, "reason");
	const bool releases = cli_flag(call, "release");
	struct item item;

	if (cli_flag(call, "all-hosts") && !releases)
		return err_usage(e, "--all-hosts goes with --release");
	if (!call->operand_count)
		return reason || releases ? err_usage(e, "say which RUN") : list_holds(call, e);
	if (!releases && (!reason || !*reason || strlen(reason) > REASON_MAX))
		return err_usage(
			e, "say why with --reason TEXT, in at most %d bytes, or give --release",
			REASON_MAX);

	const int status = find_run(call, &item, e);

	if (status != STATUS_OK)
		return status;
	scoped_fd int lock =
		spool_prepare(&call->spool, e) < 0 ? -1 : remote_hold_lock(&call->spool, e);

	if (lock < 0)
		return -1;
	return releases ? release(call, &item, e) : place(call, &item, reason, e);
}

const struct verb verb_hold = {
	.name = "hold",
	.operands = "[RUN]",
	.operand_help = OPERANDS({ OPERAND_RUN }),
	.summary = "Keep a run's evidence from expiring",
	.details = "Covers its bundle and its export, here and, with Object Lock, in the store. "
		   "Otherwise it says when the bucket will still delete its copy. Without RUN, "
		   "lists the holds.",
	.flags = FLAGS(
		{ "reason", "TEXT", "why it is held" }, { "release", NULL, "end this host's hold" },
		{ "all-hosts", NULL, "with --release, also end the other hosts' in the store" },
		{ FLAG_JSON }),
	.operand_count = { 0, 1 },
	.run = hold,
};
