/* label and attach: a job's context, added to its live run, or to a sealed one as an addendum. */
#include <errno.h>
#include <stdio.h>

#include "agent/supervisor/client.h"
#include "cli/attach_source.h"
#include "cli/cli.h"
#include "core/json.h"
#include "core/label.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/addendum.h"

#define FLAG_ADDENDUM "addendum", NULL, "add it to a sealed RUN, and print the addendum's path"

static int suggest_addendum(const struct call *call, struct err *e)
{
	struct item run;

	if ((e->code == ESRCH || e->status == STATUS_USAGE) &&
	    item_find(&call->spool, call->operands[0], &run, ERR_IGNORED) == 0 &&
	    item_state(&call->spool, &run) == ITEM_SEALED)
		err_append(e, "; to add to a sealed run, give --addendum");
	return -1;
}

/* Fills in the name of the guest whose live run RUN is. An id must be that of its open bundle. */
static int find_live(const struct call *call, struct item_text *guest, struct err *e)
{
	const char *run = call->operands[0];
	struct item item;

	TEXT_PUT(guest->text, "%s", run);
	if ((!spool_is_id(run) && !strchr(run, '/')) ||
	    item_find(&call->spool, run, &item, ERR_IGNORED) < 0 || text_equal(item.name, run))
		return 0;
	TEXT_PUT(guest->text, "%s", item.name);
	scoped_json json_t *status = client_status(&call->spool, item.name, CLIENT_TIMEOUT, e);

	if (text_equal(json_get_text(status, "run"), item.run.text))
		return 0;
	if (status || e->code == ESRCH)
		err_usage(e, "%s is not a live run", item_format(&item).text);
	return suggest_addendum(call, e);
}

static int send_request(const struct call *call, json_t *request, int fd, struct err *e)
{
	scoped_json json_t *owned = request;
	struct item_text guest;

	if (find_live(call, &guest, e) < 0)
		return -1;
	scoped_json json_t *reply = client_ask(&call->spool, guest.text, json_incref(owned), fd,
					       NULL, CLIENT_TIMEOUT, e);

	return reply ? 0 : suggest_addendum(call, e);
}

static int add_addendum(const struct call *call, const struct addendum *addendum, struct err *e)
{
	struct item item;

	/* The configuration says who may read it. */
	if (call->config_error)
		return err_usage(e, "an addendum must wait until the configuration is mended");
	if (item_find(&call->spool, call->operands[0], &item, e) < 0 ||
	    spool_check_latest(&call->spool, call->operands[0], e) < 0 ||
	    addendum_add(&call->spool, &item, addendum, e) < 0)
		return -1;
	scoped_free char *path = item_path(&call->spool, &item);

	printf("%s\n", path);
	return 0;
}

static int label(struct call *call, struct err *e)
{
	scoped_json json_t *labels = json_build("{}");
	scoped_json json_t *assignments = json_build("[]");

	for (size_t i = 1; i < call->operand_count; i++) {
		if (label_set(labels, call->operands[i], e) < 0)
			return -1;
		json_push(assignments, json_text(call->operands[i]));
	}
	if (cli_flag(call, "addendum"))
		return add_addendum(call, &(struct addendum){ labels }, e);
	return send_request(call, json_build("{ss sO}", "op", "label", "labels", assignments), -1,
			    e);
}

/* So that a folder is not attached in part, for what can be known beforehand. */
static int check_room(const struct call *call, const struct attach_source *source, struct err *e)
{
	struct item_text guest;

	if (find_live(call, &guest, e) < 0)
		return -1;
	scoped_json json_t *status = client_status(&call->spool, guest.text, CLIENT_TIMEOUT, e);

	if (!status)
		return suggest_addendum(call, e);
	for (size_t i = 0; i < source->count; i++) {
		if (bundle_check_attachment(status, source->files[i].name, "", source->count, e) <
		    0)
			return err_wrap(e, "nothing was attached");
	}
	return 0;
}

static int send_files(const struct call *call, const struct attach_source *source, struct err *e)
{
	if (source->count > 1 && check_room(call, source, e) < 0)
		return -1;
	for (size_t i = 0; i < source->count; i++) {
		const struct attachment *file = &source->files[i];
		scoped_fd int copy = io_memory_file(file->data, file->len);

		if (copy < 0)
			return err_set(e, errno, "cannot hand over %s", file->name);
		if (send_request(call,
				 json_build("{ss ss ss*}", "op", "attach", "name", file->name,
					    "source", file->source),
				 copy, e) < 0)
			return i ? err_wrap(e, "only %zu of %zu files %s attached", i,
					    source->count, text_agreeing(i, "was", "were"))
				 : -1;
	}
	return 0;
}

/* The files are read here, so that a slow pipe holds up this process and not the supervisor. */
static int attach(struct call *call, struct err *e)
{
	scoped_attach_source struct attach_source source = { 0 };

	if (attach_source_read(&source, call->operands[1], cli_flag(call, "as"), e) < 0)
		return -1;
	const struct addendum addendum = { NULL, source.files, source.count };

	if ((cli_flag(call, "addendum") ? add_addendum(call, &addendum, e)
					: send_files(call, &source, e)) < 0)
		return -1;
	return source.left_out ? STATUS_FINDING : STATUS_OK;
}

const struct verb verb_label = {
	.name = "label",
	.operands = "RUN KEY=VALUE...",
	.operand_help =
		OPERANDS({ "RUN", "a live run's name or id; with --addendum, a sealed run" },
			 { "KEY=VALUE", "a label" }),
	.summary = "Add labels to a run",
	.details = "A label goes into the manifest, and replaces an earlier one with its key. A "
		   "run has at most 64, of 1024 bytes each.",
	.flags = FLAGS({ FLAG_ADDENDUM }),
	.operand_count = { 2, SIZE_MAX },
	.lenient = true,
	.run = label,
};

const struct verb verb_attach = {
	.name = "attach",
	.operands = "RUN FILE",
	.operand_help =
		OPERANDS({ "RUN", "a live run's name or id; with --addendum, a sealed run" },
			 { "FILE", "a file or a folder; - is standard input" }),
	.summary = "Copy a file or a folder into a run's evidence",
	.details = "FILE goes to attachments/ and is sealed with the rest. A bundle or an addendum "
		   "takes at most 32 files, of 16 MiB each. A folder's links and devices are left "
		   "out, and it then exits 3.",
	.flags = FLAGS({ "as", "NAME", "its name in the bundle (FILE's own)" }, { FLAG_ADDENDUM }),
	.operand_count = { 2, 2 },
	.lenient = true,
	.run = attach,
};
