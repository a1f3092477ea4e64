#include "cli/report_input.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/supervisor/client.h"
#include "cli/trust.h"
#include "core/clock.h"
#include "core/config/ini.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/layout.h"
#include "evidence/progress.h"
#include "report/findings/ignore_list.h"

#define STATUS_TIMEOUT (2 * SECOND)

/* The journal's counters can be some seconds old, so the run itself is asked first. */
static json_t *unsealed_manifest(const struct spool *spool, const struct bundle_ref *ref)
{
	struct err ignored;
	scoped_json json_t *status = client_status(spool, ref->name, STATUS_TIMEOUT, &ignored);
	scoped_json json_t *journal = spool_read_journal(spool, ref->name, ref->run.text);

	return json_incref(text_equal(json_get_text(status, "run"), ref->run.text)
				   ? status
				   : json_object_get(journal, "manifest"));
}

static int open_sealed(const struct call *call, const struct bundle_ref *ref, struct input *x,
		       struct err *e)
{
	scoped_keyring struct keyring ring = { 0 };
	scoped_verification struct verification verification = { 0 };

	if (cli_load_keyring(call, ref->path, &ring, e) < 0 ||
	    verify_bundle(ref, &ring, VERIFY_CONTENTS, &verification, e) < 0)
		return -1;
	if (verification_require_intact(&verification, e) < 0)
		return err_wrap(e, "%s", ref->path);
	if (text_equal(json_get_text(verification.manifest, "kind"), "export"))
		return err_as(e, STATUS_USAGE, "%s is an export; its report is report.html in it",
			      ref->path);
	x->manifest = json_incref(verification.manifest);
	x->absent = json_array_size(verification.in_store);
	x->seal = verification.hash;
	return 0;
}

static int open_bundle(const struct call *call, const struct bundle_ref *ref, struct input *x,
		       struct err *e)
{
	struct item item = { AREA_EVIDENCE, .run = ref->run };

	text_put(item.name, sizeof(item.name), "%s", ref->name);
	if (ref->name[0] && item_state(&call->spool, &item) == ITEM_OPEN)
		x->manifest = unsealed_manifest(&call->spool, ref);
	x->live = x->manifest;
	if (x->live) {
		scoped_json json_t *dropped = progress_dropped(&call->spool, &item);

		x->absent = json_object_size(dropped);
	} else if (open_sealed(call, ref, x, e) < 0) {
		return -1;
	}
	x->fd = open(ref->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return x->fd < 0 ? err_set(e, errno, "cannot open %s", ref->path)
			 : layout_walk(x->fd, &x->files, e);
}

static int open_input(const struct call *call, const char *run, struct input *x, char **path,
		      struct err *e)
{
	scoped_bundle_ref struct bundle_ref ref = { 0 };
	const bool piped = text_equal(run, "-");

	if (!piped && spool_find(&call->spool, run, &ref, e) == 0) {
		if (name_is_valid(run) && ref.name[0] && spool_start_failed(&call->spool, run))
			return err_set(e, 0,
				       "the last start of %s failed and left no bundle; name an "
				       "earlier run by its id",
				       run);
		*path = text_copy(ref.path);
		return open_bundle(call, &ref, x, e);
	}
	x->fd = piped ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
		      : open(run, O_RDONLY | O_NOCTTY | O_CLOEXEC);
	if (x->fd < 0)
		return errno == ENOENT ? -1 : err_set(e, errno, "cannot open %s", run);
	if (isatty(x->fd) || (fcntl(x->fd, F_GETFL) & O_ACCMODE) != O_RDONLY)
		return err_as(e, STATUS_USAGE, "a capture comes from a file or a pipe");

	scoped_free char *name = text_escape(piped               ? "standard input"
					     : strrchr(run, '/') ? strrchr(run, '/') + 1
								 : run);

	names_add(&x->files, name);
	*path = text_copy(run);
	return 0;
}

static int on_ignored(void *context, const char *entry, struct err *e)
{
	struct ignore_list trial = { 0 };
	const int result = ignore_list_add(&trial, entry, e);

	ignore_list_free(&trial);
	json_push(context, json_text(entry));
	return result;
}

static int read_options(const struct call *call, json_t *job, struct err *e)
{
	const char *guest = cli_flag(call, "guest");
	const char *unpacked = cli_flag(call, "max-unpacked");
	uint64_t limit = 0;
	struct mac mac;
	struct ip ip;

	if (guest && !ip_try(guest, &ip) && mac_parse(guest, &mac, e) < 0)
		return err_as(e, STATUS_USAGE, "--guest takes a MAC or an IP address");
	if (unpacked && units_size(unpacked, &limit, e) < 0)
		return err_wrap(e, "--max-unpacked");
	json_merge(job,
		   json_build("{ss* so sb s[]}", "guest", guest, "max_unpacked", json_count(limit),
			      "all", cli_flag(call, "all") != NULL, "ignore"));
	for (size_t i = 0; i < call->flag_count; i++) {
		if (text_equal(call->flags[i].name, "ignore") &&
		    ini_read_list(call->flags[i].value, on_ignored, json_object_get(job, "ignore"),
				  e) < 0)
			return -1;
	}
	return 0;
}

int report_input_open(struct report_input *q, const struct call *call, const char *run,
		      const char *task, struct err *e)
{
	const char *baseline = cli_flag(call, "baseline");
	scoped_free char *baseline_path = NULL;

	q->request = (struct report_request){ { &q->inputs[INPUT_RUN],
						baseline ? &q->inputs[INPUT_BASELINE] : NULL },
					      json_build("{ss}", "task", task),
					      { -1, -1, -1, -1 } };
	if (read_options(call, q->request.job, e) < 0 ||
	    open_input(call, run, &q->inputs[INPUT_RUN], &q->path, e) < 0)
		return -1;
	if (baseline &&
	    open_input(call, baseline, &q->inputs[INPUT_BASELINE], &baseline_path, e) < 0)
		return err_wrap(e, "--baseline");
	/* NAME is that guest's latest, which is easily the run itself. */
	if (baseline && io_lies_inside(baseline_path, q->path))
		return err_as(e, STATUS_USAGE,
			      "the baseline is the run itself, which would set everything aside");
	return 0;
}

json_t *report_input_write(struct report_input *q, enum output output, const char *file,
			   struct err *e)
{
	const bool standard = !file || text_equal(file, "-");
	scoped_free char *absolute = standard ? NULL : io_absolute(NULL, file);
	scoped_free char *folder = standard ? NULL : io_parent(absolute);

	if (!standard && (io_lies_inside(file, q->path) || io_lies_inside(folder, q->path))) {
		err_as(e, STATUS_USAGE, "writing %s would change the evidence", file);
		return NULL;
	}

	scoped_fd int fd =
		standard ? -1
			 : open(file, O_WRONLY | O_CREAT | O_TRUNC | O_NOCTTY | O_CLOEXEC, 0666);

	q->request.outputs[output] = standard ? STDOUT_FILENO : fd;

	scoped_json json_t *result = standard || fd >= 0 ? report_worker_run(&q->request, e) : NULL;

	if (!standard && (fd < 0 || (result && fsync(fd) < 0 && errno != EINVAL))) {
		err_set(e, errno, "cannot write %s", file);
		return NULL;
	}
	return json_incref(result);
}

void report_input_free(struct report_input *q)
{
	for (size_t i = 0; i < INPUTS; i++)
		input_free(&q->inputs[i]);
	json_decref(q->request.job);
	free(q->path);
}
