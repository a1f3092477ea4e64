#include "agent/publish/bundle_input.h"

#include <errno.h>
#include <fcntl.h>

#include "agent/supervisor/client.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/addendum.h"
#include "evidence/layout.h"
#include "evidence/progress.h"
#include "selfcheck/kept_plan.h"
#include "selfcheck/signatures.h"

#define STATUS_TIMEOUT (2 * SECOND)

/* The journal's counters can be some seconds old, so the run itself is asked first. */
static json_t *unsealed_manifest(const struct spool *spool, const struct bundle_ref *ref)
{
	scoped_json json_t *status = client_status(spool, ref->name, STATUS_TIMEOUT, ERR_IGNORED);
	scoped_json json_t *journal = spool_read_journal(spool, ref->name, ref->run.text);

	return json_incref(text_equal(json_get_text(status, "run"), ref->run.text)
				   ? status
				   : json_object_get(journal, "manifest"));
}

static int open_sealed(struct input *input, const struct spool *spool, const struct bundle_ref *ref,
		       const struct keyring *ring, struct err *e)
{
	scoped_free char *addenda = addenda_path(spool, ref);
	scoped_verification struct verification verification = { 0 };

	if (verify_bundle(ref, ring, VERIFY_CONTENTS, &verification, e) < 0 ||
	    addenda_verify(addenda, ring, &verification, e) < 0)
		return -1;
	if (verification_require_intact(&verification, e) < 0)
		return err_wrap(e, "%s", ref->path);
	if (text_equal(json_get_text(verification.manifest, "kind"), "export"))
		return err_usage(e, "%s is an export; its report is report.html in it", ref->path);
	if (text_equal(json_get_text(verification.manifest, "kind"), "addendum"))
		return err_usage(e, "%s is an addendum; its bundle's report shows it", ref->path);
	json_each_item(verification.addenda, i, addendum)
		json_object_del(addendum, "path");
	input->manifest = json_incref(verification.manifest);
	input->addenda = json_incref(verification.addenda);
	input->absent = json_array_size(verification.in_store);
	input->seal = verification.hash;
	return 0;
}

/* One that cannot be read excuses nothing, and its probes then count against the guest. */
static void read_probes(struct input *input, const char *folder)
{
	input->probes = json_build("[]");
	json_each_item(json_object_get(input->manifest, "attachments"), i, attachment) {
		const char *file = json_get_text(attachment, "file");

		if (!kept_plan_is_sealed(attachment) || !names_has(&input->files, file))
			continue;

		scoped_free char *path = text_format("%s/%s", folder, file);
		struct err e;
		scoped_plan struct plan plan = { 0 };

		if (plan_read(&plan, path, &e) == 0)
			plan_add_signatures(&plan, input->probes);
		else
			log_line("%s; so its probes count as the guest's", e.text);
	}
}

int bundle_input_open(struct input *input, const struct spool *spool, const struct bundle_ref *ref,
		      const struct keyring *ring, struct err *e)
{
	const struct item item = item_of_ref(ref);

	if (ref->name[0] && item_state(spool, &item) == ITEM_OPEN)
		input->manifest = unsealed_manifest(spool, ref);
	input->live = input->manifest;
	if (input->live) {
		scoped_json json_t *dropped = progress_dropped(spool, &item);

		input->absent = json_object_size(dropped);
	} else if (open_sealed(input, spool, ref, ring, e) < 0) {
		return -1;
	}
	input->fd = open(ref->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (input->fd < 0)
		return err_set(e, errno, "cannot open %s", ref->path);
	if (layout_walk(input->fd, &input->files, e) < 0)
		return -1;
	read_probes(input, ref->path);
	return 0;
}

void bundle_input_free(struct input *input)
{
	io_close(&input->fd);
	json_decref(input->manifest);
	json_decref(input->addenda);
	json_decref(input->probes);
	names_free(&input->files);
}
