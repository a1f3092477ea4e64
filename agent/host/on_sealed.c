#include "agent/host/on_sealed.h"

#include <errno.h>
#include <unistd.h>

#include "agent/host/action.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"

static void start(const char *command, const char *name, const char *path, int run_dir,
		  const char *id)
{
	scoped_free char *file = text_format("%s" SPOOL_SEALED_SUFFIX, id);

	action_start("on_sealed", command, name, path);
	if (unlinkat(run_dir, file, 0) < 0 && errno != ENOENT)
		log_line("on_sealed may run again for %s: %s", path, strerror(errno));
}

void on_sealed_start(const struct bundle *bundle, const char *name)
{
	start(bundle->on_sealed, name, bundle->path, bundle->run_dir, bundle->id.text);
}

static int resume(const struct spool *spool, const char *name, int run_dir, const char *id,
		  struct err *e)
{
	scoped_free char *path = spool_bundle_path(spool, name, id);
	scoped_json json_t *journal = spool_read_sealed_journal(spool, name, id);

	if (!journal)
		return err_set(e, errno, "cannot read the on_sealed command of %s", path);

	/* The command may have started after all, and moved the bundle away. */
	const bool gone = access(path, F_OK) < 0 && errno == ENOENT;

	start(gone ? NULL : json_get_text(journal, "on_sealed"), name, path, run_dir, id);
	return 0;
}

int on_sealed_resume(const struct spool *spool, const char *name, int run_dir, struct err *e)
{
	scoped_names struct names runs = { 0 };
	int result = spool_journals(spool, name, SPOOL_SEALED_SUFFIX, &runs, e);

	for (size_t i = 0; i < runs.count; i++) {
		if (resume(spool, name, run_dir, runs.items[i], e) < 0)
			result = -1;
	}
	return result;
}
