#include "agent/publish/notify.h"

#include <errno.h>
#include <sys/utsname.h>

#include "agent/publish/publish.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/process/forked_step.h"
#include "core/text.h"
#include "evidence/outbox.h"
#include "evidence/receipt.h"
#include "report/export.h"
#include "report/summary/summary.h"
#include "upload/s3/store.h"
#include "upload/webhook.h"

struct waiting {
	const struct spool *spool;
	struct map found; /* every run that was ever listed here */
	struct item *runs;
	size_t count;
};

static void waiting_free(struct waiting *waiting)
{
	map_free(&waiting->found);
	free(waiting->runs);
}
#define scoped_waiting __attribute__((cleanup(waiting_free)))

struct notifier {
	const struct config *config;
	const struct spool *spool;
	/* These spare the other runs the same wait. */
	bool store_is_away;
	bool receiver_is_away;
};

struct post {
	const struct notifier *notifier;
	const char *body;
	struct digest signature;
	const struct item *run;
	enum webhook_result result;
};

static int add_run(void *context, const struct item *run, struct err *e)
{
	struct waiting *waiting = context;
	bool fresh;

	(void)e;
	map_add_text(&waiting->found, item_format(run).text, &fresh);
	if (fresh)
		APPEND(waiting->runs, waiting->count, *run);
	return 0;
}

static int add_if_new(void *context, const struct item *run, struct err *e)
{
	const struct waiting *waiting = context;

	if (outbox_has_had(waiting->spool, run) || item_state(waiting->spool, run) != ITEM_SEALED)
		return 0;
	return add_run(context, run, e);
}

static int compare_runs(const void *a, const void *b)
{
	return strcmp(((const struct item *)a)->run.text, ((const struct item *)b)->run.text);
}

/* Replaces the runs with those that no earlier call has listed, oldest first. */
static int list_waiting(struct waiting *waiting, struct err *e)
{
	waiting->count = 0;
	if (item_each_in(waiting->spool, SPOOL_OUTBOX, add_run, waiting, e) < 0 ||
	    item_each(waiting->spool, AREA_EVIDENCE, add_if_new, waiting, e) < 0)
		return -1;
	SORT(waiting->runs, waiting->count, compare_runs);
	return 0;
}

/* A workflow must hear of a run that cannot be reported on too, or it would wait for ever. */
static char *describe_failure(const struct item *run, const struct err *why)
{
	const char *verdict = verdict_name(NOT_ANALYSED);
	scoped_json json_t *notice = json_build(
		"{si ss ss sn s{} ss ss s[{ss ss so}] s[] s[] s[] s{}}", "format", REPORT_FORMAT,
		"run", run->run.text, "name", run->name, "sha256", "labels", "completeness",
		"unknown", "verdict", verdict, "reasons", "level", verdict, "code", "no_report",
		"text", json_text(why->text), "findings", "hosts", "blocked", "omitted");

	return json_line(notice);
}

static int prepare(const struct notifier *n, const struct item *run, struct err *e)
{
	scoped_free char *notice = publish_summary(n->config, n->spool, run, NULL, e);

	if (!notice && e->status == STATUS_LATER)
		return -1;
	if (!notice) {
		log_error(e);
		notice = describe_failure(run, e);
	} else if (publish_export(n->config, n->spool, run) != STATUS_OK) {
		return err_set(e, 0, "it has no export");
	}
	return outbox_put(n->spool, run, notice, e);
}

/* Returns 1 if there is a page in the store to link to, 0 if there will be none, or -1. */
static int store_run(struct notifier *n, const struct item *run, struct err *e)
{
	const struct item export = item_in(run, AREA_EXPORTS);
	const struct store_settings *store = &n->config->store;
	struct receipt receipt;

	if (!store->endpoint || item_state(n->spool, &export) != ITEM_SEALED)
		return 0;
	if (receipt_read(n->spool, store, &export, &receipt) &&
	    receipt_read(n->spool, store, run, &receipt))
		return 1;
	n->store_is_away =
		n->store_is_away || publish_store(n->config, n->spool, run) == STATUS_LATER;
	if (n->store_is_away || !receipt_read(n->spool, store, &export, &receipt))
		return err_set(e, 0, "it is not stored yet");
	return 1;
}

static int add_link(const struct notifier *n, const struct item *run, json_t *fields, struct err *e)
{
	const struct item export = item_in(run, AREA_EXPORTS);
	const int64_t lifetime = n->config->notify.link_expires;
	scoped_store struct store store = { 0 };

	if (store_load(&store, &n->config->store, e) < 0)
		return -1;
	scoped_free char *key = store_key(&store, &export, "/", EXPORT_PAGE);
	scoped_free char *url = store_presign(&store, "GET", key, lifetime);

	json_merge(fields, json_build("{ss so}", "report_url", url, "report_url_expires",
				      json_time(clock_wall() + lifetime)));
	return 0;
}

/* The summary is the decoder's, and is not parsed here. Ours come last, where they win. */
static char *make_body(const struct notifier *n, const struct item *run, bool links, struct err *e)
{
	scoped_free char *notice = outbox_read(n->spool, run);
	const char *end = notice ? strrchr(notice, '}') : NULL;
	struct utsname host = { 0 };

	if (!end) {
		err_set(e, notice ? EBADMSG : errno, "cannot read its notice in the outbox");
		return NULL;
	}
	uname(&host);
	scoped_json json_t *fields = json_build("{so so}", "host", json_text(host.nodename), "sent",
						json_time(clock_wall()));

	if (links && add_link(n, run, fields, e) < 0)
		return NULL;
	scoped_free char *ours = json_line(fields);

	return text_format("%.*s,%s", (int)(end - notice), notice, ours + strlen("{"));
}

static int send_post(void *context, struct err *e)
{
	struct post *post = context;
	const struct notify_settings *settings = &post->notifier->config->notify;

	post->result = webhook_post(settings, post->body, &post->signature, e);
	if (post->result != WEBHOOK_ACCEPTED)
		log_line("%s did not accept %s: %s", settings->origin, item_format(post->run).text,
			 e->text);
	return STATUS_OK;
}

/* Returns 1 if it was accepted, 0 if it was not and that has been logged, or -1. */
static int deliver(struct notifier *n, const struct item *run, struct err *e)
{
	if (!outbox_has_had(n->spool, run) && item_state(n->spool, run) == ITEM_SEALED &&
	    prepare(n, run, e) < 0)
		return -1;
	const int links = store_run(n, run, e);

	if (links < 0 || n->receiver_is_away)
		return links < 0 ? -1 : 0;
	scoped_free char *body = make_body(n, run, links, e);
	struct post post = { n, body, .run = run };

	if (!body || webhook_sign(&n->config->notify, body, &post.signature, e) < 0 ||
	    forked_step_run(send_post, &post, &post.result, sizeof(post.result), e) < 0)
		return -1;
	n->receiver_is_away = post.result == WEBHOOK_UNREACHABLE;
	if (post.result != WEBHOOK_ACCEPTED)
		return 0;
	return outbox_remove(n->spool, run, e) < 0 ? -1 : 1;
}

static void tell(notify_listener *listen, void *context, const struct item *run, const char *result)
{
	scoped_json json_t *outcome =
		json_build("{ss ss ss}", "name", run->name, "run", run->run.text, "result", result);

	if (listen)
		listen(context, outcome);
}

static int lock(const struct spool *spool, struct err *e)
{
	return spool_prepare(spool, e) < 0 ? -1 : outbox_lock(spool, e);
}

int notify_run(const struct config *config, const struct spool *spool, notify_listener *listen,
	       void *context, struct err *e)
{
	struct notifier n = { config, spool };
	scoped_waiting struct waiting waiting = { spool };
	enum status status = STATUS_OK;
	struct digest trial;
	scoped_fd int turn = webhook_sign(&config->notify, "", &trial, e) < 0 ? -1 : lock(spool, e);

	do {
		if (turn < 0 || list_waiting(&waiting, e) < 0)
			return -1;
		for (size_t i = 0; i < waiting.count; i++) {
			const int accepted = deliver(&n, &waiting.runs[i], e);

			if (accepted < 0)
				log_line("the notice of %s waits: %s",
					 item_format(&waiting.runs[i]).text, e->text);
			if (accepted <= 0)
				status = STATUS_LATER;
			tell(listen, context, &waiting.runs[i],
			     accepted > 0 ? "accepted" : "waiting");
		}
	} while (waiting.count);
	return (int)status;
}

int notify_waive(const struct spool *spool, notify_listener *listen, void *context, struct err *e)
{
	scoped_waiting struct waiting waiting = { spool };
	scoped_fd int turn = lock(spool, e);

	if (turn < 0 || list_waiting(&waiting, e) < 0)
		return -1;
	for (size_t i = 0; i < waiting.count; i++) {
		const struct item *run = &waiting.runs[i];

		if ((item_state(spool, run) == ITEM_SEALED &&
		     outbox_put(spool, run, NULL, e) < 0) ||
		    outbox_remove(spool, run, e) < 0)
			return -1;
		tell(listen, context, run, "waived");
	}
	return 0;
}

int notify_backlog(const struct spool *spool, struct backlog *backlog, struct err *e)
{
	scoped_waiting struct waiting waiting = { spool };

	if (list_waiting(&waiting, e) < 0)
		return -1;
	*backlog = (struct backlog){ waiting.count, .oldest = NEVER };
	if (!waiting.count)
		return 0;
	scoped_json json_t *manifest = item_manifest(spool, &waiting.runs[0]);

	backlog->oldest = json_get_time(manifest, "ended", spool_id_time(&waiting.runs[0].run));
	return 0;
}
