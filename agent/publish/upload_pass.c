#include "agent/publish/upload_pass.h"

#include "agent/bucket_rules.h"
#include "core/log.h"
#include "core/process/forked_step.h"
#include "evidence/receipt.h"
#include "upload/index_store.h"
#include "upload/ledger_store.h"
#include "upload/state_access.h"

static int ask_for_rules(void *context, struct err *e)
{
	struct upload_context *upload = context;

	(void)e;
	bucket_rules_check_once(upload->store->settings, upload->lifetimes);
	return STATUS_OK;
}

/* That parses the store's XML itself, so it gets a process with no privileges at all. */
static int read_lifetimes(struct upload_context *context, struct err *e)
{
	const int status = forked_step_run(ask_for_rules, context, context->lifetimes,
					   sizeof(context->lifetimes), e);

	for (size_t area = 0; area < AREAS; area++) {
		if (context->lifetimes[area] < 0)
			return err_set(e, 0, "the bucket's rules give a negative age");
	}
	return status > 0 ? err_set(e, 0, "cannot read the bucket's rules") : status;
}

/* A ledger that named a bundle which nobody has tried to store would make that look removed. */
static bool leaves_bundles(const struct upload_context *c, const struct queue_options *options)
{
	struct backlog backlog;

	return options->only_records ||
	       (options->only &&
		(receipt_backlog(c->spool, c->store->settings, &backlog, ERR_IGNORED) < 0 ||
		 backlog.count));
}

/* The evidence goes first, so that a key which may write nothing else still stores that. */
static int send_all(const struct upload_context *c, const struct queue_options *options,
		    struct err *e)
{
	const uint64_t ledger_size = ledger_store_measure(c->spool);
	const int bundles = options->only_records ? STATUS_OK : queue_run(c, options, e);

	if (bundles < 0)
		return -1;
	const bool lines_wait = leaves_bundles(c, options);
	int ledger = ledger_store_send(c, lines_wait ? 0 : ledger_size,
				       options->again && !options->only && !lines_wait, e);

	if (ledger < 0 && store_is_halted(c->store, ERR_IGNORED))
		return -1;
	if (ledger < 0)
		ledger = (int)log_error(e);
	const int indexes = index_store_send(c, options->only, options->again, e);

	if (indexes < 0)
		return -1;
	return (int)status_worse((enum status)bundles,
				 status_worse((enum status)ledger, (enum status)indexes));
}

int upload_pass_run(const struct config *config, const struct spool *spool,
		    const struct keyring *ring, const struct queue_options *options, struct err *e)
{
	const struct retention *retention = &config->retention;
	scoped_store struct store store = { 0 };
	scoped_clock_log struct clock_log clocks = { 0 };
	scoped_file_access struct file_access access = { 0 };
	struct upload_context context = { spool, retention, ring, &store, &clocks, &access };

	if (store_load(&store, &config->store, e) < 0)
		return -1;
	if (ring->paths.count && !options->only_records && storage_removes_early(retention) &&
	    read_lifetimes(&context, e) < 0)
		return -1;
	clock_log_note(&clocks, spool->path);
	if (state_access_for_upload(&access, spool, retention->drop_segments, e) < 0 ||
	    store_connect(&store, &access, e) < 0)
		return -1;

	const int result = send_all(&context, options, e);

	if (store_time(&store) != NEVER)
		clock_log_note_store(spool->path, store_time(&store));
	return result;
}
