#include <errno.h>
#include <stdio.h>

#include "agent/client.h"
#include "agent/closure.h"
#include "agent/recover.h"
#include "cli/cli.h"
#include "core/log.h"
#include "core/mem.h"

static int list_dead(const struct spool *spool, const char *name, struct names *paths,
		     struct err *e)
{
	scoped_names struct names runs = { 0 };

	if (recover_list(spool, name, &runs, e) < 0)
		return -1;
	for (size_t i = 0; i < runs.count; i++) {
		scoped_free char *path = spool_bundle_path(spool, name, runs.items[i]);

		names_add(paths, path);
	}
	return 0;
}

/* A host that has never contained a guest may have no nftables at all. */
static enum status sweep_rules(bool dry_run)
{
	scoped_closure struct closure closure = { .nft = -1 };
	scoped_names struct names tables = { 0 };
	struct err e;

	if (closure_open(&closure, &e) < 0 || closure_sweep(&closure, dry_run, &tables, &e) < 0)
		return e.code == EPROTONOSUPPORT ? STATUS_OK : log_error(&e);
	for (size_t i = 0; i < tables.count; i++)
		printf("%s %s, whose tap is gone\n", dry_run ? "would remove" : "removed",
		       tables.items[i]);
	return STATUS_OK;
}

static int cleanup(struct call *call, struct err *e)
{
	const bool dry_run = cli_flag(call, "dry-run");
	scoped_names struct names guests = { 0 };
	scoped_names struct names paths = { 0 };
	enum status status = STATUS_OK;

	if (spool_guests(&call->spool, "run", &guests, e) < 0)
		return -1;
	for (size_t i = 0; i < guests.count; i++) {
		const char *name = guests.items[i];

		if (client_is_live(&call->spool, name))
			continue;
		if ((dry_run ? list_dead(&call->spool, name, &paths, e)
			     : recover_guest(&call->spool, name, RECOVER_ONLY, &paths, e)) < 0)
			status = log_error(e);
	}
	for (size_t i = 0; i < paths.count; i++)
		printf("%s %s\n", dry_run ? "would salvage" : "salvaged", paths.items[i]);
	const enum status swept = sweep_rules(dry_run);

	return (int)(status ? status : swept);
}

const struct verb verb_cleanup = {
	.name = "cleanup",
	.operands = "",
	.summary = "Salvage dead runs, and remove orphaned rules",
	.details = "A run that was killed, or cut off by a power failure, is sealed as 'gaps' with "
		   "every\nwhole record that it wrote. Live runs are left alone, and no evidence "
		   "is deleted.",
	.flags = (const struct flag[]){ FLAG_DRY_RUN, { 0 } },
	.run = cleanup,
};
