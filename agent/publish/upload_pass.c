#include "agent/publish/upload_pass.h"

#include "agent/bucket_rules.h"
#include "core/process/forked_step.h"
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
	if (ring->paths.count && storage_removes_early(retention) &&
	    read_lifetimes(&context, e) < 0)
		return -1;
	clock_log_note(&clocks, spool->path);
	if (state_access_for_upload(&access, spool, retention->drop_segments, e) < 0 ||
	    store_connect(&store, &access, e) < 0)
		return -1;

	const int result = queue_run(&context, options, e);

	if (store_time(&store) != NEVER)
		clock_log_note_store(spool->path, store_time(&store));
	return result;
}
