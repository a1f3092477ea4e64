#include <errno.h>
#include <stdio.h>

#include "agent/host/action.h"
#include "agent/host/closed_tap.h"
#include "agent/host/systemd.h"
#include "agent/jobs/job_end.h"
#include "agent/publish/indexer.h"
#include "agent/supervisor/client.h"
#include "agent/supervisor/recover.h"
#include "cli/cli.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/process/forked_step.h"
#include "core/text.h"
#include "evidence/ledger.h"
#include "retention/expire.h"
#include "retention/indexes.h"
#include "retention/samples.h"
#include "upload/remote_expiry.h"
#include "upload/state_access.h"

#define RECOVERY_UNIT "tapwitness-job-recovery.service"

struct cleanup_output {
	bool json;
	bool dry_run;
	struct json_rows rows;
};

static const char *verb_for(const char *action, bool dry_run)
{
	if (text_equal(action, "salvage"))
		return dry_run ? "would salvage" : "salvaged";
	if (text_equal(action, "keep"))
		return dry_run ? "would keep" : "kept";
	return dry_run ? "would remove" : "removed";
}

static void print_decision(void *context, const json_t *decision)
{
	struct cleanup_output *out = context;
	const char *place = json_get_text(decision, "place");

	if (out->json) {
		cli_print_row(&out->rows, decision);
		return;
	}
	printf("%s ", verb_for(json_get_text(decision, "action"), out->dry_run));
	cli_print_field(json_get_text(decision, "what"), 0);
	if (text_equal(place, "store"))
		printf(" in the store");
	if (text_equal(place, "kernel"))
		printf(", ");
	else if (*json_get_text(decision, "reason"))
		printf(": ");
	cli_print_field(json_get_text(decision, "reason"), 0);
	putchar('\n');
}

static void print_each(struct cleanup_output *out, const struct names *things, const char *action,
		       const char *place, const char *reason)
{
	for (size_t i = 0; i < things->count; i++) {
		scoped_json json_t *decision =
			json_build("{ss ss so ss?}", "action", action, "place", place, "what",
				   json_text(things->items[i]), "reason", reason);

		print_decision(out, decision);
	}
}

static int list_dead(const struct spool *spool, const char *name, struct names *paths,
		     struct err *e)
{
	scoped_names struct names runs = { 0 };

	if (spool_journals(spool, name, SPOOL_JOURNAL_SUFFIX, &runs, e) < 0)
		return -1;
	for (size_t i = 0; i < runs.count; i++) {
		scoped_free char *path = spool_bundle_path(spool, name, runs.items[i]);

		names_add(paths, path);
	}
	return 0;
}

/* A host that has never contained a guest may have no nftables at all. */
static enum status sweep_rules(struct cleanup_output *out)
{
	scoped_tap_handles struct tap_handles handles = { .nft = -1 };
	scoped_names struct names tables = { 0 };
	struct err e;

	if (tap_handles_open(&handles, &e) < 0 ||
	    closed_tap_sweep(&handles, out->dry_run, &tables, &e) < 0)
		return e.code == EPROTONOSUPPORT ? STATUS_OK : log_error(&e);
	print_each(out, &tables, "remove", "kernel", "whose tap is gone");
	return STATUS_OK;
}

struct salvage {
	const struct spool *spool;
	struct cleanup_output *out;
};

static int salvage_guests(void *context, struct err *e)
{
	const struct salvage *s = context;
	scoped_names struct names guests = { 0 };
	scoped_names struct names paths = { 0 };
	enum status status = STATUS_OK;

	if (spool_guests(s->spool, "run", &guests, e) < 0)
		return -1;
	for (size_t i = 0; i < guests.count; i++) {
		const char *name = guests.items[i];

		if (client_is_live(s->spool, name))
			continue;
		if ((s->out->dry_run ? list_dead(s->spool, name, &paths, e)
				     : recover_guest(s->spool, name, RECOVER_ONLY, &paths, e)) < 0)
			status = log_error(e);
	}
	print_each(s->out, &paths, "salvage", "local", NULL);
	return (int)status;
}

/* Salvage signs, and no trace of the key may be in the memory of what goes on to the store. */
static enum status salvage(const struct call *call, struct cleanup_output *out)
{
	struct salvage s = { &call->spool, out };
	struct err e;
	const int status = cli_flag(call, "remote")
				   ? forked_step_run(salvage_guests, &s, &out->rows.count,
						     sizeof(out->rows.count), &e)
				   : salvage_guests(&s, &e);

	return status < 0 ? log_error(&e) : (enum status)status;
}

/* The cleanup unit's sandbox has no room for a hypervisor's tools. */
static enum status recover_jobs(const struct call *call)
{
	static const char *const properties[] = { "Description=tapwitness recovery of killed jobs",
						  "SyslogIdentifier=tapwitness", "Type=oneshot",
						  NULL };
	scoped_free char *program = realpath("/proc/self/exe", NULL);
	scoped_free char *config = realpath(call->config.path, NULL);
	scoped_names struct names command = { 0 };
	scoped_names struct names argv = { 0 };

	if (!program || !systemd_is_hosting() || !job_any_is_dead(&call->spool))
		return job_recover_all(&call->config, &call->spool);
	const char *const words[] = {
		program, "--state", call->spool.path, "--config", config ? config : "/dev/null",
		"job",   "recover"
	};

	for (size_t i = 0; i < ARRAY_LEN(words); i++)
		names_add(&command, words[i]);
	systemd_run_argv(&argv, RECOVERY_UNIT, properties, &command);
	if (action_run(&argv) == 0)
		return STATUS_OK;
	log_line("a job that was killed is not cleared away; see 'journalctl -u " RECOVERY_UNIT
		 "'");
	return STATUS_FAILURE;
}

/* The last step, since it confines this process. */
static int expire_remote(struct sweep *sweep, struct err *e)
{
	scoped_store struct store store = { 0 };
	scoped_file_access struct file_access access = { 0 };

	if (store_load(&store, sweep->store, e) < 0)
		return -1;
	if (!sweep->dry_run) {
		if (spool_prepare(sweep->spool, e) < 0 || sweep_open_log(sweep, e) < 0)
			return -1;
		state_access_for_cleanup(&access, sweep->spool);
	}
	return store_connect(&store, &access, e) < 0 ? -1 : remote_expiry_run(sweep, &store, e);
}

/* Each step goes on after another has failed, since a full disk is repaired by a later one. */
static int cleanup(struct call *call, struct err *e)
{
	struct cleanup_output out = { cli_flag(call, "json"),
				      cli_flag(call, "dry-run"),
				      { "decisions" } };
	struct indexer indexer = { &call->config, &call->spool };
	struct sweep sweep = { &call->spool,
			       &call->config.store,
			       &call->config.retention,
			       out.dry_run,
			       cli_flag(call, "trust-clock"),
			       .listen = print_decision,
			       .context = &out,
			       .index = indexer_before_removal,
			       .indexer = &indexer };

	sweep.status = out.dry_run ? STATUS_OK : recover_jobs(call);
	sweep.status = status_worse(sweep.status, salvage(call, &out));
	sweep.status = status_worse(sweep.status, sweep_rules(&out));
	sweep_begin(&sweep);
	if (expire_items(&sweep, &call->config, e) < 0)
		sweep_complain(&sweep, e);
	if (!sweep.dry_run && ledger_catch_up(sweep.spool, sweep.store, sweep.retention, e) < 0)
		log_error(e);
	if (indexes_expire(&sweep, e) < 0)
		sweep_complain(&sweep, e);
	if (samples_expire(&sweep, call->config.folder, e) < 0)
		sweep_complain(&sweep, e);
	if (sweep.trust_clock && !sweep.dry_run && clock_log_trust(call->spool.path, e) < 0)
		sweep_complain(&sweep, e);
	if (cli_flag(call, "remote") && expire_remote(&sweep, e) < 0)
		sweep_complain(&sweep, e);
	cli_end_rows(call, &out.rows);
	sweep_end(&sweep);
	return (int)sweep.status;
}

const struct verb verb_cleanup = {
	.name = "cleanup",
	.summary = "Expire evidence, salvage dead runs, remove stray rules",
	.details = "Removes what [retention] says is due, but never a live run, a held bundle or, "
		   "with a store configured, one that is not stored. Exits 3 if those keep it over "
		   "its budget or the disk full, if a bundle is damaged, or if a second clock "
		   "disputes an age. A run that was killed is sealed as 'gaps'.",
	.flags = FLAGS({ "remote", NULL, "also expire our keys in the store" },
		       { "trust-clock", NULL, "go by this host's clock, and by the dates it gave" },
		       { FLAG_DRY_RUN }, { FLAG_JSON }),
	.run = cleanup,
};
