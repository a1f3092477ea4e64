#include "cli/report_input.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/publish/bundle_input.h"
#include "cli/trust.h"
#include "core/config/ini.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "report/tables/ignore_list.h"

static int open_input(const struct call *call, const char *run, struct input *input, char **path,
		      struct err *e)
{
	scoped_bundle_ref struct bundle_ref ref = { 0 };
	const bool piped = text_equal(run, "-");

	if (!piped && spool_find(&call->spool, run, &ref, e) == 0) {
		scoped_keyring struct keyring ring = { 0 };

		*path = text_copy(ref.path);
		if (spool_check_latest(&call->spool, run, e) < 0 ||
		    cli_load_keyring(call, ref.path, &ring, e) < 0)
			return -1;
		return bundle_input_open(input, &call->spool, &ref, &ring, e);
	}
	input->fd = piped ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
			  : open(run, O_RDONLY | O_NOCTTY | O_CLOEXEC);
	if (input->fd < 0)
		return errno == ENOENT ? -1 : err_set(e, errno, "cannot open %s", run);
	if (isatty(input->fd) || (fcntl(input->fd, F_GETFL) & O_ACCMODE) != O_RDONLY)
		return err_usage(e, "a capture comes from a file or a pipe");

	scoped_free char *name = text_escape(piped ? "standard input" : basename(run));

	names_add(&input->files, name);
	*path = text_copy(run);
	return 0;
}

static int on_ignored(void *context, const char *entry, struct err *e)
{
	struct ignore_list trial = { 0 };
	const int result = ignore_list_add(&trial, entry, e);

	ignore_list_free(&trial);
	names_add(context, entry);
	return result;
}

static int read_options(const struct call *call, struct report_request *request, struct err *e)
{
	const char *guest = cli_flag(call, "guest");
	const char *unpacked = cli_flag(call, "max-unpacked");
	struct guest_hint *hint = &request->options.guest;

	hint->has_ip = guest && ip_try(guest, &hint->ip);
	hint->has_mac = guest && !hint->has_ip;
	if (hint->has_mac && mac_parse(guest, &hint->mac, e) < 0)
		return err_usage(e, "--guest takes a MAC or an IP address");
	if (unpacked && units_size(unpacked, &request->options.max_unpacked, e) < 0)
		return err_wrap(e, "--max-unpacked");
	request->options.all = cli_flag(call, "all");
	request->options.json = cli_flag(call, "json");
	for (size_t i = 0; i < call->flag_count; i++) {
		if (text_equal(call->flags[i].name, "ignore") &&
		    ini_read_list(call->flags[i].value, on_ignored, &request->ignore, e) < 0)
			return -1;
	}
	return 0;
}

int report_input_open(struct report_input *report, const struct call *call, const char *run,
		      enum report_task task, struct err *e)
{
	const char *baseline = cli_flag(call, "baseline");
	scoped_free char *baseline_path = NULL;

	report->request = (struct report_request){ { task }, .outputs = { -1, -1, -1, -1 } };
	report->request.inputs[INPUT_RUN] = &report->inputs[INPUT_RUN];
	report->request.inputs[INPUT_BASELINE] = baseline ? &report->inputs[INPUT_BASELINE] : NULL;
	report->inputs[INPUT_RUN].fd = report->inputs[INPUT_BASELINE].fd = -1;
	if (read_options(call, &report->request, e) < 0 ||
	    open_input(call, run, &report->inputs[INPUT_RUN], &report->path, e) < 0)
		return -1;
	if (baseline &&
	    open_input(call, baseline, &report->inputs[INPUT_BASELINE], &baseline_path, e) < 0)
		return err_wrap(e, "--baseline");
	/* NAME is that guest's latest, which is easily the run itself. */
	if (baseline && io_lies_inside(baseline_path, report->path))
		return err_usage(
			e, "the baseline is the run itself, which would set everything aside");
	return 0;
}

int report_input_write(struct report_input *report, enum output output, const char *file,
		       struct err *e)
{
	const bool standard = !file || text_equal(file, "-");
	scoped_free char *absolute = standard ? NULL : io_absolute(NULL, file);
	scoped_free char *folder = standard ? NULL : io_parent(absolute);

	if (!standard &&
	    (io_lies_inside(file, report->path) || io_lies_inside(folder, report->path)))
		return err_usage(e, "writing %s would change the evidence", file);
	scoped_fd int fd =
		standard ? -1
			 : open(file, O_WRONLY | O_CREAT | O_TRUNC | O_NOCTTY | O_CLOEXEC, 0666);

	if (!standard && fd < 0)
		return err_set(e, errno, "cannot write %s", file);
	report->request.outputs[output] = standard ? STDOUT_FILENO : fd;
	if (report_worker_run(&report->request, &report->result, e) < 0)
		return -1;
	return !standard && fsync(fd) < 0 && errno != EINVAL
		       ? err_set(e, errno, "cannot write %s", file)
		       : 0;
}

void report_input_free(struct report_input *report)
{
	for (size_t i = 0; i < INPUTS && report->request.inputs[i]; i++)
		bundle_input_free(&report->inputs[i]);
	names_free(&report->request.ignore);
	names_free(&report->result.left_out);
	free(report->request.plan);
	free(report->path);
}
