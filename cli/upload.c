#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "agent/host/run_lock.h"
#include "agent/publish/indexer.h"
#include "agent/publish/notify.h"
#include "agent/publish/upload_pass.h"
#include "cli/trust.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/process/forked_step.h"
#include "core/text.h"
#include "core/units.h"
#include "evidence/ledger.h"
#include "retention/expire.h"
#include "retention/room.h"
#include "upload/timestamp.h"

static void print_text(const json_t *outcome)
{
	const char *result = json_get_text(outcome, "result");
	const uint64_t files = json_get_count(outcome, "files");
	const uint64_t segments = json_get_count(outcome, "segments");
	const uint64_t expired = json_get_count(outcome, "segments_expired");
	const char *expires = json_get_text(outcome, "expires");

	printf("%s/%s", json_get_text(outcome, "name"), json_get_text(outcome, "run"));
	if (json_get_count(outcome, "number"))
		printf(" (addendum %" PRIu64 ")", json_get_count(outcome, "number"));
	printf("%s: ", text_equal(json_get_text(outcome, "kind"), "export") ? " (export)" : "");
	if (text_equal(result, "stored"))
		printf("stored %" PRIu64 " file%s, %s", files, text_plural(files),
		       units_format_size(json_get_count(outcome, "bytes")).text);
	else if (text_equal(result, "dead"))
		printf("its run died; 'tapwitness cleanup' seals it, and then it can be stored");
	else if (text_equal(result, "open"))
		printf("not sealed yet; stored %" PRIu64 " segment%s, dropped %" PRIu64 " here",
		       segments, text_plural(segments), json_get_count(outcome, "dropped"));
	else if (json_get_flag(outcome, "legal_hold"))
		printf("the store has it under legal hold");
	else
		printf("%s", text_equal(result, "held") ? "held, but the store has no legal hold"
							: "already stored");
	if (expired)
		printf("; %" PRIu64 " segment%s from early in the run %s already expired", expired,
		       text_plural(expired), text_agreeing(expired, "has", "have"));
	if (*json_get_text(outcome, "warning"))
		printf("; only what was signed, as %s", json_get_text(outcome, "warning"));
	if (*expires && !json_get_flag(outcome, "legal_hold"))
		printf("; the bucket deletes it on %.10s", expires);
	putchar('\n');
}

static void print_outcome(void *context, const json_t *outcome)
{
	const char *error = json_get_text(outcome, "error");

	if (*error)
		log_line("cannot store %s/%s: %s", json_get_text(outcome, "name"),
			 json_get_text(outcome, "run"), error);
	if (context)
		cli_print_row(context, outcome);
	else if (!*error)
		print_text(outcome);
}

/* Returns how many guests have a folder. What lies behind a link is not ours, but is not silent. */
static int list_pending(const struct spool *spool, enum status *status, struct err *e)
{
	int count = 0;

	for (size_t area = 0; area < AREAS; area++) {
		scoped_names struct names guests = { 0 };
		char target;

		if (spool_guests(spool, item_area_name((enum area)area), &guests, e) < 0)
			return -1;
		for (size_t i = 0; i < guests.count; i++, count++) {
			scoped_free char *path =
				text_format("%s/%s/%s", spool->path,
					    item_area_name((enum area)area), guests.items[i]);

			if (readlink(path, &target, 1) < 0)
				continue;
			log_line("%s is a link, so nothing in it is stored", path);
			*status = STATUS_FINDING;
		}
	}
	return count;
}

static int send_queue(const struct call *call, struct json_rows *rows, bool only_records,
		      struct err *e)
{
	scoped_keyring struct keyring ring = { 0 };
	enum status status = STATUS_OK;
	struct item only;
	const struct queue_options options = { call->operand_count ? &only : NULL,
					       cli_flag(call, "again") && !only_records,
					       isatty(STDERR_FILENO),
					       run_lock_is_live,
					       print_outcome,
					       rows,
					       only_records };
	const int guests = only_records ? 1 : list_pending(&call->spool, &status, e);

	/* Before its first run a host has no key, and nothing that needs one. */
	if (guests < 0 ||
	    (options.only && item_find(&call->spool, call->operands[0], &only, e) < 0) ||
	    (guests && cli_load_keyring(call, NULL, &ring, e) < 0))
		return -1;

	const int result = upload_pass_run(&call->config, &call->spool, &ring, &options, e);

	return result < 0 ? -1 : (int)status_worse(status, (enum status)result);
}

static void log_decision(void *context, const json_t *decision)
{
	(void)context;
	log_line("%s %s: %s",
		 text_equal(json_get_text(decision, "action"), "remove") ? "removed" : "kept",
		 json_get_text(decision, "what"), json_get_text(decision, "reason"));
}

/* The exit status is the upload's, so what these two find is only told. */
static void catch_up(const struct call *call)
{
	struct err e;

	if (ledger_catch_up(&call->spool, &call->config.store, &call->config.retention, &e) < 0)
		log_error(&e);
}

static void make_room(const struct call *call)
{
	struct indexer indexer = { &call->config, &call->spool };
	struct sweep sweep = { &call->spool,
			       &call->config.store,
			       &call->config.retention,
			       .listen = log_decision,
			       .index = indexer_before_removal,
			       .indexer = &indexer };
	struct err e;

	if (room_is_gone(&call->spool, &call->config))
		log_line("the disk of %s is full, so what [retention] lets go is removed now",
			 call->spool.path);
	sweep_begin(&sweep);
	if (expire_items(&sweep, &call->config, &e) < 0)
		log_error(&e);
	sweep_end(&sweep);
	catch_up(call);
}

struct first_pass {
	const struct call *call;
	uint8_t got_through; /* to a store, which is then worth a second pass */
};

static int send_and_print(void *context, struct err *e)
{
	struct first_pass *first = context;
	const struct call *call = first->call;
	struct json_rows rows = { "uploads" };
	int result = STATUS_OK;

	if (call->config.store.endpoint ||
	    (!cli_flag(call, "if-configured") && !call->config.notify.url &&
	     !call->config.timestamp.url))
		result = send_queue(call, cli_flag(call, "json") ? &rows : NULL, false, e);
	cli_end_rows(call, &rows);
	first->got_through = call->config.store.endpoint && result >= 0 && result != STATUS_LATER;
	return result;
}

static int send_records(void *context, struct err *e)
{
	return send_queue(context, NULL, true, e);
}

static int stamp(void *context, struct err *e)
{
	const struct call *call = context;

	return timestamp_obtain(&call->spool, &call->config.timestamp, e);
}

static bool is_asked_for(void *context, const struct item *run)
{
	return item_equal(context, run);
}

static size_t make_indexes(const struct call *call)
{
	struct indexer indexer = { &call->config, &call->spool };
	scoped_keyring struct keyring ring = { 0 };
	struct item only;
	struct err e;

	/* What is wrong with these two has been said already. */
	if ((call->operand_count && item_find(&call->spool, call->operands[0], &only, &e) < 0) ||
	    cli_load_keyring(call, NULL, &ring, &e) < 0)
		return 0;
	indexer.ring = &ring;
	indexer.wants = call->operand_count ? is_asked_for : NULL;
	indexer.context = &only;
	if (indexer_catch_up(&indexer, &e) < 0)
		log_error(&e);
	return indexer.made;
}

/* After the evidence, which waits for neither the decoder nor the authority. */
static enum status add_records(struct call *call, bool store_works)
{
	bool is_new = call->config.store.endpoint && make_indexes(call);
	enum status status = STATUS_OK;
	struct err e;

	if (call->config.timestamp.url && timestamp_is_due(&call->spool)) {
		if (forked_step_call(stamp, call, &e) == 0)
			is_new = true;
		else if (e.status == STATUS_LATER)
			log_line("%s; the next upload tries again", e.text);
		else
			status = log_error(&e);
	}
	if (!is_new || !store_works)
		return status;
	const int sent = forked_step_run(send_records, call, NULL, 0, &e);

	return status_worse(status, sent < 0 ? log_error(&e) : (enum status)sent);
}

static int upload(struct call *call, struct err *e)
{
	const char *bandwidth = cli_flag(call, "bandwidth");
	scoped_room struct room room = { 0 };

	if (bandwidth && units_rate(bandwidth, &call->config.store.bandwidth, e) < 0)
		return err_wrap(e, "--bandwidth");
	room_measure(&room, &call->spool, &call->config);
	const bool lacks_room =
		call->config.store.endpoint &&
		(room_is_wanted(&room) || room_is_gone(&call->spool, &call->config));
	/* An export is signed. The upload unit is kept from the key, and leaves this to its own
	 * unit. */
	const bool notifies = call->config.notify.url && !call->operand_count &&
			      key_host_is_readable(&call->spool);

	catch_up(call);

	/* What has talked to the store may remove no bundle, and read no key. */
	struct first_pass first = { call };
	int status = forked_step_run(send_and_print, &first, &first.got_through,
				     sizeof(first.got_through), e);

	if (status >= 0)
		status = (int)status_worse((enum status)status,
					   add_records(call, first.got_through));
	if (notifies && status >= 0) {
		const int told = notify_run(&call->config, &call->spool, NULL, NULL, e);

		status = (int)status_worse((enum status)status,
					   told < 0 ? log_error(e) : (enum status)told);
	}
	if (lacks_room)
		make_room(call);
	return status;
}

const struct verb verb_upload = {
	.name = "upload",
	.operands = "[RUN]",
	.operand_help = OPERANDS({ OPERAND_RUN }),
	.summary = "Send sealed bundles to the store",
	.details = "Sends every bundle and export that has no receipt, or only RUN's, and the "
		   "finished segments of live runs; then the ledger and the indexes. Exits 4 while "
		   "the store is away, and 3 if a bundle has changed or the store has other "
		   "content under its keys. With [timestamp] it has the ledger stamped, and with "
		   "[notify] it then does what notify does.",
	.flags = FLAGS({ "bandwidth", "RATE", "send at most this much, as in 2MiB/s" },
		       { "again", NULL, "also read back what has a receipt, and mend it" },
		       { "if-configured", NULL, "without a store, do nothing and exit 0" },
		       { FLAG_KEY }, { FLAG_JSON }),
	.operand_count = { 0, 1 },
	.run = upload,
};
