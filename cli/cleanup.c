#include <stdio.h>

#include "agent/client.h"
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

static int cleanup(struct call *call, struct err *e)
{
	const bool dry_run = cli_flag(call, "dry-run");
	scoped_names struct names guests = { 0 };
	scoped_names struct names paths = { 0 };
	enum status status = STATUS_OK;

	if (spool_guests(&call->spool, "run", &guests, e) < 0)
		return -1;
	for (size_t i = 0; i < guests.count; i++) {
		if (!client_is_live(&call->spool, guests.items[i]) &&
		    (dry_run ? list_dead : recover_guest)(&call->spool, guests.items[i], &paths,
							  e) < 0)
			status = log_error(e);
	}
	for (size_t i = 0; i < paths.count; i++)
		printf("%s %s\n", dry_run ? "would salvage" : "salvaged", paths.items[i]);
	return (int)status;
}

const struct verb verb_cleanup = {
	.name = "cleanup",
	.operands = "",
	.summary = "Salvage and seal the bundles of dead runs",
	.details = "A run that was killed, or cut off by a power failure, is sealed as 'gaps' with "
		   "every\nwhole record that it wrote. Live runs are left alone, and no evidence "
		   "is deleted.",
	.flags = (const struct flag[]){ { "dry-run", NULL, "only say what would be done" }, { 0 } },
	.run = cleanup,
};
