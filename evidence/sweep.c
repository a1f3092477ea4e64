#include "evidence/sweep.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"

void sweep_begin(struct sweep *sweep)
{
	keyring_add_own(&sweep->own_keys, sweep->spool);
	sweep->log = -1;
	sweep->now = clock_wall();
	if (sweep->dry_run)
		clock_log_read(&sweep->clocks, sweep->spool->path);
	else
		clock_log_note(&sweep->clocks, sweep->spool->path);
}

void sweep_end(struct sweep *sweep)
{
	if (sweep->disputed)
		log_line("kept %zu that only this host's clock calls old, and it shows %s; if that "
			 "and %s are right, run this once with --trust-clock",
			 sweep->disputed, clock_format_brief(sweep->now).text,
			 text_agreeing(sweep->disputed, "its date", "their dates"));
	keyring_free(&sweep->own_keys);
	clock_log_free(&sweep->clocks);
	names_free(&sweep->unlogged);
	io_close(&sweep->log);
}

/* In its largest whole unit. */
static struct units_text roughly(int64_t age)
{
	static const int64_t units[] = { DAY, HOUR, MINUTE, SECOND };
	size_t i = 0;

	while (i + 1 < ARRAY_LEN(units) && age < units[i])
		i++;
	return units_format_duration(age - age % units[i]);
}

void sweep_judge(const struct sweep *sweep, int64_t date, int64_t limit, struct proven_age age,
		 const char *witness, struct due *due)
{
	due->is_disputed = false;
	due->is_due = clock_after(date, limit) <= sweep->now;
	if (!due->is_due || sweep->trust_clock)
		return;

	const enum age_verdict verdict = proven_age_judge(age, sweep->now - date, limit);
	const size_t len = strlen(due->reason);

	if (verdict == AGE_REACHED)
		return;
	due->is_due = false;
	text_put(due->reason + len, sizeof(due->reason) - len, "; but by %s it is only %s old",
		 witness, roughly(age.certain).text);
	due->is_disputed = verdict == AGE_DISPUTED;
}

static json_t *describe(const char *action, const struct sweep_entry *d)
{
	return json_build("{so ss ss so so so so}", "time", json_time(clock_wall()), "action",
			  action, "place", d->in_store ? "store" : "local", "what",
			  json_text(d->what), "reason", json_text(d->reason), "bytes",
			  json_count(d->bytes), "sha256", json_text(d->sha256));
}

static int log_failure(const struct sweep *sweep, struct err *e)
{
	return err_set(e, errno, "cannot write %s/" SWEEP_LOG, sweep->spool->path);
}

static int open_log(struct sweep *sweep)
{
	if (sweep->log >= 0)
		return 0;

	scoped_fd int state = open(sweep->spool->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	sweep->log = state < 0 ? -1 : spool_make_file(sweep->spool, state, SWEEP_LOG, O_APPEND);
	return sweep->log < 0 ? -1 : 0;
}

int sweep_open_log(struct sweep *sweep, struct err *e)
{
	return open_log(sweep) < 0 ? log_failure(sweep, e) : 0;
}

static int append(struct sweep *sweep, const json_t *entry, struct err *e)
{
	scoped_free char *line = json_line(entry);

	if (open_log(sweep) == 0 && io_append_line(sweep->log, line) == 0)
		return 0;
	if (!spool_means_full(errno))
		return log_failure(sweep, e);
	/* A full disk is when cleanup is needed most; the line still goes to the journal. */
	names_add(&sweep->unlogged, line);
	log_line("no room in " SWEEP_LOG " yet for %s", text_trim(line));
	return 0;
}

int sweep_remove(struct sweep *sweep, const struct sweep_entry *entry, struct err *e)
{
	scoped_json json_t *told = describe("remove", entry);

	if (!sweep->dry_run && append(sweep, told, e) < 0)
		return -1;
	sweep->listen(sweep->context, told);
	return 0;
}

void sweep_keep(struct sweep *sweep, const struct sweep_entry *entry, enum status status)
{
	sweep->status = status_worse(sweep->status, status);
	if (!sweep->dry_run && status == STATUS_OK)
		return;

	scoped_json json_t *told = describe("keep", entry);

	sweep->listen(sweep->context, told);
}

void sweep_keep_young(struct sweep *sweep, const struct sweep_entry *entry, bool is_disputed)
{
	sweep->disputed += is_disputed;
	sweep_keep(sweep, entry, is_disputed ? STATUS_FINDING : STATUS_OK);
}

void sweep_complain(struct sweep *sweep, const struct err *e)
{
	sweep->status = status_worse(sweep->status, log_error(e));
}

static void write_unlogged(struct sweep *sweep)
{
	scoped_names struct names lines = sweep->unlogged;

	sweep->unlogged = (struct names){ 0 };
	for (size_t i = 0; i < lines.count; i++) {
		if (open_log(sweep) < 0 || io_append_line(sweep->log, lines.items[i]) < 0)
			names_add(&sweep->unlogged, lines.items[i]);
	}
}

int sweep_sync(struct sweep *sweep, struct err *e)
{
	write_unlogged(sweep);
	if (sweep->log >= 0 && fsync(sweep->log) < 0 && !spool_means_full(errno))
		return err_set(e, errno, "cannot sync %s/" SWEEP_LOG, sweep->spool->path);
	return 0;
}
