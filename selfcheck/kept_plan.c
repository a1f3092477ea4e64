#include "selfcheck/kept_plan.h"

#include <errno.h>
#include <fcntl.h>

#include "core/config/ini.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"

#define FOLDER "plans"
#define PREFIX "selfcheck-"
#define SUFFIX ".plan"

char *kept_plan_path(const struct spool *spool, const char *guest)
{
	return text_format("%s/" FOLDER "/%s", spool->path, guest);
}

char *kept_plan_attachment_name(const struct plan *plan)
{
	return text_format(PREFIX "%s" SUFFIX, plan->nonce);
}

int kept_plan_store(const struct spool *spool, const char *guest, const char *text, struct err *e)
{
	scoped_free char *path = text_format("%s/" FOLDER, spool->path);

	if (spool_prepare(spool, e) < 0)
		return -1;

	scoped_fd int dir = spool_make_dir(spool, AT_FDCWD, path);

	if (dir < 0 || io_replace(dir, guest, text, 0644, true) < 0)
		return err_set(e, errno, "cannot write in %s", path);
	return 0;
}

static int attach_latest(const char *path, struct bundle *bundle, struct err *e)
{
	size_t len;
	scoped_free char *text = io_slurp_at(AT_FDCWD, path, INI_FILE_MAX, &len);
	scoped_plan struct plan plan = { 0 };

	if (!text)
		return errno == ENOENT ? 0 : err_set(e, errno, "cannot read %s", path);
	if (plan_read_text(&plan, path, text, len, e) < 0)
		return -1;

	scoped_free char *name = kept_plan_attachment_name(&plan);

	return bundle_attach(bundle, &(struct attachment){ name, NULL, text, len }, KEPT_PLAN_KIND,
			     e);
}

/* Without the plan the probes count against the guest, which is no reason not to record it. */
void kept_plan_seal(const struct spool *spool, const char *guest, struct bundle *bundle)
{
	scoped_free char *path = kept_plan_path(spool, guest);
	struct err e;

	if (attach_latest(path, bundle, &e) == 0)
		return;
	log_line("the self-check's plan is not sealed with this run: %s", e.text);
	bundle_event(bundle, "plan_not_sealed", json_build("{so}", "reason", json_text(e.text)));
}

bool kept_plan_is_sealed(const json_t *attachment)
{
	return text_equal(json_get_text(attachment, "kind"), KEPT_PLAN_KIND);
}

/* Older bundles have no kinds, so the name must do where no attachment has one. */
const char *kept_plan_find(const json_t *manifest, const struct names *files)
{
	const char *sealed = NULL;
	const char *named = NULL;

	json_each_item(json_object_get(manifest, "attachments"), i, attachment) {
		const char *file = json_get_text(attachment, "file");

		if (!names_has(files, file))
			continue;
		if (kept_plan_is_sealed(attachment))
			sealed = file;
		else if (text_starts(file, "attachments/" PREFIX) && text_ends(file, SUFFIX))
			named = file;
	}
	return sealed ? sealed : named;
}
