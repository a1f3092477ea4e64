#include "evidence/sweep.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"

static json_t *describe(const char *action, const struct sweep_entry *d)
{
	return json_build("{so ss ss so so so so}", "time", json_time(clock_wall()), "action",
			  action, "place", d->in_store ? "store" : "local", "what",
			  json_text(d->what), "reason", json_text(d->reason), "bytes",
			  json_count(d->bytes), "sha256", json_text(d->sha256));
}

static int append(struct sweep *sweep, const json_t *entry, struct err *e)
{
	scoped_free char *line = json_line(entry);

	if (sweep->log < 0) {
		scoped_fd int state = open(sweep->spool->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

		sweep->log = spool_make_file(sweep->spool, state, SWEEP_LOG, O_APPEND);
	}
	if (sweep->log >= 0 && io_append_line(sweep->log, line) == 0)
		return 0;
	/* A full disk is when cleanup is needed most; the line still goes to the journal. */
	if (errno == ENOSPC || errno == EDQUOT) {
		log_line("no room in " SWEEP_LOG " for %s", text_trim(line));
		return 0;
	}
	return err_set(e, errno, "cannot write %s/" SWEEP_LOG, sweep->spool->path);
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

void sweep_complain(struct sweep *sweep, const struct err *e)
{
	sweep->status = status_worse(sweep->status, log_error(e));
}

int sweep_sync(const struct sweep *sweep, struct err *e)
{
	if (sweep->log >= 0 && fsync(sweep->log) < 0 && errno != ENOSPC && errno != EDQUOT)
		return err_set(e, errno, "cannot sync %s/" SWEEP_LOG, sweep->spool->path);
	return 0;
}
