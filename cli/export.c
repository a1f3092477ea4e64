#include "report/export.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/report_input.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/key.h"
#include "report/body_store.h"

static void say_left_out(const struct names *phrases)
{
	for (size_t i = 0; i < phrases->count; i++)
		log_line("left out: %s", phrases->items[i]);
}

static int write_pcap(const struct call *call, enum report_task task, const char *file,
		      struct err *e)
{
	scoped_report_input struct report_input input = { 0 };

	if (text_equal(file, "-") && isatty(STDOUT_FILENO))
		return err_usage(e, "a capture is not for a terminal; pipe it into 'tcpdump -r -'");
	if (report_input_open(&input, call, call->operands[0], task, e) < 0)
		return -1;
	if (task == TASK_PCAPNG && !input.inputs[INPUT_RUN].manifest)
		return err_usage(e, "only a bundle has keys; for a capture file, use --pcap");
	/* With the keys in it, it holds whatever secrets the guest sent. */
	if (task == TASK_PCAPNG)
		umask(umask(0) | S_IRWXO);
	if (report_input_write(&input, OUTPUT_PCAP, file, e) < 0)
		return -1;
	if (input.inputs[INPUT_RUN].absent)
		log_line("left out: the segments that only the store has; 'tapwitness fetch' gets "
			 "them");
	say_left_out(&input.result.left_out);
	return input.result.left_out.count || input.inputs[INPUT_RUN].absent ? STATUS_FINDING
									     : STATUS_OK;
}

/* Makes it if need be. Returns its descriptor, or -1. */
static int open_empty_folder(const struct report_input *input, const char *flag, const char *path,
			     struct err *e)
{
	scoped_free char *absolute = io_absolute(NULL, path);
	scoped_free char *parent = io_parent(absolute);
	const bool inside =
		io_lies_inside(parent, input->path) || io_lies_inside(absolute, input->path);
	scoped_fd int dir = inside || (mkdir(path, 0750) < 0 && errno != EEXIST)
				    ? -1
				    : open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	scoped_names struct names entries = { 0 };

	if (!inside && (dir < 0 || io_list(dir, ".", &entries) < 0))
		return err_set(e, errno, "cannot use %s", path);
	if (inside || entries.count)
		return err_usage(e, "%s is not empty, or lies in the bundle; give %s a new folder",
				 path, flag);
	return io_take(&dir);
}

static int store_bodies(const struct call *call, struct report_input *input, int dir,
			const char *path, struct err *e)
{
	scoped_body_store struct body_store store;
	const struct names *left_out = &input->result.left_out;

	body_store_init(&store, dir);
	input->request.bodies = &store;

	const int result = report_worker_run(&input->request, &input->result, e);

	input->request.bodies = NULL;
	if (result < 0)
		return err_wrap(e, "%s", path);
	if (fsync(dir) < 0)
		return err_set(e, errno, "cannot write in %s", path);
	say_left_out(left_out);

	scoped_json json_t *listing = json_build("{so sO so}", "path", json_text(path), "files",
						 store.files, "left_out", json_names(left_out));

	if (cli_flag(call, "json")) {
		cli_print_json(listing);
	} else {
		json_each_item(store.files, i, file)
			printf("%s/%s\n", path, json_get_text(file, "sha256"));
	}
	return left_out->count ? STATUS_FINDING : STATUS_OK;
}

static int write_files(const struct call *call, const char *path, struct err *e)
{
	scoped_report_input struct report_input input = { 0 };

	if (cli_flag(call, "pcap") || cli_flag(call, "output"))
		return err_usage(e, "--files goes with neither --pcap nor --output");
	if (report_input_open(&input, call, call->operands[0], TASK_FILES, e) < 0)
		return -1;

	scoped_fd int dir = open_empty_folder(&input, "--files", path, e);

	return dir < 0 ? -1 : store_bodies(call, &input, dir, path, e);
}

/* Signed if this host's key can be read, which an ordinary account cannot do. */
static json_t *export_elsewhere(const struct call *call, const struct report_input *input,
				const char *path, struct err *e)
{
	const struct spool *signer = key_host_is_readable(&call->spool) ? &call->spool : NULL;
	scoped_fd int dir = open_empty_folder(input, "--output", path, e);
	const struct spool readers = { call->spool.path,
				       geteuid() == 0 ? call->spool.group : SPOOL_NO_GROUP };

	return dir < 0 ? NULL : export_fill(&readers, dir, input->request, signer, e);
}

/* What is there stays as it is, since the store may have it already. */
static json_t *export_here(const struct call *call, const struct report_input *input, char **path,
			   struct err *e)
{
	const json_t *manifest = input->inputs[INPUT_RUN].manifest;
	scoped_free char *id = text_format("%s/%s", json_get_text(manifest, "name"),
					   json_get_text(manifest, "run"));
	struct item item;

	if (!item_parse(id, AREA_EXPORTS, &item)) {
		err_set(e, 0, "its manifest has no valid name and run id");
		return NULL;
	}
	*path = item_path(&call->spool, &item);
	if (item_state(&call->spool, &item) == ITEM_ABSENT)
		return export_keep(&call->spool, &item, &input->request, e);

	json_t *earlier = cli_flag(call, "baseline") || cli_flag(call, "ignore")
				  ? NULL
				  : item_manifest(&call->spool, &item);

	if (!earlier)
		err_set(e, 0, "%s exists, and an export never changes; write another with --output",
			*path);
	return earlier;
}

static int export(struct call *call, struct err *e)
{
	const char *output = cli_flag(call, "output");
	scoped_report_input struct report_input input = { 0 };
	scoped_free char *path = output ? text_copy(output) : NULL;

	if (cli_flag(call, "pcapng") &&
	    (output || cli_flag(call, "pcap") || cli_flag(call, "files")))
		return err_usage(e, "--pcapng goes with none of --output, --pcap and --files");
	if (cli_flag(call, "pcapng"))
		return write_pcap(call, TASK_PCAPNG, cli_flag(call, "pcapng"), e);
	if (cli_flag(call, "files"))
		return write_files(call, cli_flag(call, "files"), e);
	if (cli_flag(call, "pcap"))
		return write_pcap(call, TASK_PCAP, cli_flag(call, "pcap"), e);
	if (report_input_open(&input, call, call->operands[0], TASK_EXPORT, e) < 0)
		return -1;
	if (!input.inputs[INPUT_RUN].manifest)
		return err_usage(
			e, "only a bundle has an export; for a capture file, use report or --pcap");
	if (input.inputs[INPUT_RUN].live)
		return err_as(e, STATUS_LATER,
			      "%s is not sealed yet; report and --pcap work on it as it is",
			      input.path);

	scoped_json json_t *manifest = output ? export_elsewhere(call, &input, output, e)
					      : export_here(call, &input, &path, e);

	if (!manifest)
		return -1;
	json_to_names(json_object_get(manifest, "left_out"), &input.result.left_out);
	say_left_out(&input.result.left_out);
	json_put(manifest, "path", json_text(path));
	if (cli_flag(call, "json"))
		cli_print_json(manifest);
	else
		printf("%s\n", path);
	return STATUS_OK;
}

const struct verb verb_export = {
	.name = "export",
	.operands = "RUN",
	.operand_help = OPERANDS({ OPERAND_BUNDLE }),
	.summary = "Write the copy of a run that a dashboard may read",
	.details = "The report as JSON and HTML, the console's tail, and one pcap if that is "
		   "within 64 MiB. It goes into exports/ in the state folder, is stored and "
		   "expired like a bundle, and says what was left out. Prints its path.",
	.flags = FLAGS({ "output", "DIR", "write it into this new folder instead" },
		       { "pcap", "FILE", "write only the pcap, of any size; - is standard output" },
		       { "pcapng", "FILE", "the same with the TLS keys, for Wireshark to decrypt" },
		       { "files", "DIR", "write only the HTTP bodies, named by their SHA-256" },
		       { FLAG_BASELINE }, { FLAG_IGNORE }, { FLAG_MAX_UNPACKED }, { FLAG_KEY },
		       { FLAG_JSON }),
	.operand_count = { 1, 1 },
	.run = export,
};
