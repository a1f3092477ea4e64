/* label and attach: a job's context, added to its live run. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "agent/supervisor/client.h"
#include "cli/cli.h"
#include "core/json.h"
#include "core/label.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/bundle.h"

static int send_request(const struct call *call, json_t *request, int fd, struct err *e)
{
	scoped_json json_t *reply =
		client_ask(&call->spool, call->operands[0], request, fd, NULL, CLIENT_TIMEOUT, e);

	return reply ? STATUS_OK : -1;
}

static int label(struct call *call, struct err *e)
{
	scoped_json json_t *checked = json_build("{}");
	scoped_json json_t *assignments = json_build("[]");

	for (size_t i = 1; i < call->operand_count; i++) {
		if (label_set(checked, call->operands[i], e) < 0)
			return -1;
		json_push(assignments, json_text(call->operands[i]));
	}
	return send_request(call, json_build("{ss sO}", "op", "label", "labels", assignments), -1,
			    e);
}

/* The file is read here, so that a slow pipe holds up this process and not the supervisor. */
static int attach(struct call *call, struct err *e)
{
	const char *path = call->operands[1];
	const char *base = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
	const char *name = cli_flag(call, "as") ? cli_flag(call, "as") : base;
	size_t len;

	if (name_check(name, "attachment name", e) < 0)
		return err_wrap(e, "choose a name with --as");
	scoped_fd int source = text_equal(path, "-") ? dup(STDIN_FILENO)
						     : open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
	scoped_free char *data = source < 0 ? NULL : io_slurp(source, BUNDLE_ATTACHMENT_MAX, &len);

	if (!data && errno == EFBIG)
		return err_set(e, 0, "%s is over the limit of %s; attach its end with 'tail -c'",
			       path, units_format_size(BUNDLE_ATTACHMENT_MAX).text);
	scoped_fd int copy = data ? io_memory_file(data, len) : -1;

	if (copy < 0)
		return err_set(e, errno, "cannot read %s", path);
	return send_request(call, json_build("{ss ss}", "op", "attach", "name", name), copy, e);
}

const struct verb verb_label = {
	.name = "label",
	.operands = "NAME KEY=VALUE...",
	.summary = "Add labels to a live run",
	.details = "A label goes into the manifest, and replaces an earlier one with its key. A\n"
		   "run has at most 64, of 1024 bytes each.",
	.operand_count = { 2, SIZE_MAX },
	.lenient = true,
	.run = label,
};

const struct verb verb_attach = {
	.name = "attach",
	.operands = "NAME FILE",
	.summary = "Copy a file into a live run's bundle",
	.details = "It goes to attachments/ and is sealed with the rest. FILE may be - for\n"
		   "stdin. A bundle takes at most 32 files, of 16 MiB each.",
	.flags = FLAGS({ "as", "NAME", "its name in the bundle (FILE's own)" }),
	.operand_count = { 2, 2 },
	.lenient = true,
	.run = attach,
};
