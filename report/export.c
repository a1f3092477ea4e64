#include "report/export.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/capture_facts.h"
#include "evidence/sealer.h"
#include "report/analysis.h"

#define DRAFT ".draft"

static const char *const output_files[OUTPUTS] = { [OUTPUT_TEXT] = "report.json",
						   [OUTPUT_PAGE] = EXPORT_PAGE,
						   [OUTPUT_CONSOLE] = "console.txt",
						   [OUTPUT_PCAP] = "capture.pcap" };

/* A file with nothing in it is left out. */
static int finish_file(const struct sealer *sealer, const char *name, int fd, struct err *e)
{
	if (lseek(fd, 0, SEEK_END) != 0)
		return sealer_add(sealer, name, fd, e);
	return unlinkat(sealer->dir, name, 0) < 0 ? err_set(e, errno, "cannot remove %s", name) : 0;
}

static json_t *describe(const struct input *run, const struct report_result *result)
{
	static const char *const copied[] = { "format",  "name",   "run",        "host",
					      "started", "ended",  "end_reason", "completeness",
					      "gaps",    "labels", "clock" };
	json_t *manifest =
		json_build("{ss ss ss so}", "kind", "export", "bundle_sha256", run->seal.hex,
			   "verdict", verdict_name(result->outcome.verdict.level), "left_out",
			   json_names(&result->left_out));

	json_copy_members(manifest, run->manifest, copied, ARRAY_LEN(copied));
	json_merge(manifest,
		   json_build("{ss so}", "capture", capture_mode(run->manifest), "frames_held",
			      frames_held_json(frames_held_in(run->manifest))));
	return manifest;
}

/* The key is in memory only here, after the decoder has ended and its files are hashed. */
static int seal(const struct sealer *sealer, json_t *manifest, const struct spool *signer,
		struct err *e)
{
	scoped_key EVP_PKEY *key = signer ? key_load_host(signer, e) : NULL;
	struct digest hash;

	return signer && !key ? -1 : sealer_finish(sealer, manifest, key, &hash, e);
}

json_t *export_fill(const struct spool *spool, int dir, struct report_request request,
		    const struct spool *signer, struct err *e)
{
	scoped_json json_t *files = json_build("{}");
	const struct sealer sealer = { spool, dir, "the export", files };
	struct report_result result = { 0 };
	struct input run = *request.inputs[INPUT_RUN];
	bool good = true;

	/* An export never changes, so it has nothing that came after the seal. */
	run.addenda = NULL;
	request.inputs[INPUT_RUN] = &run;
	request.output_limit = 2 * EXPORT_PCAP_MAX;
	for (size_t i = 0; i < OUTPUTS; i++) {
		request.outputs[i] = spool_make_file(spool, dir, output_files[i], O_EXCL);
		if (request.outputs[i] < 0)
			good = err_set(e, errno, "cannot write %s", output_files[i]) == 0;
	}

	good = good && report_worker_run(&request, &result, e) == 0;
	scoped_json json_t *manifest = good ? describe(request.inputs[INPUT_RUN], &result) : NULL;

	names_free(&result.left_out);
	for (size_t i = 0; i < OUTPUTS; i++) {
		good = good && finish_file(&sealer, output_files[i], request.outputs[i], e) == 0;
		io_close(&request.outputs[i]);
	}
	if (good && seal(&sealer, manifest, signer, e) == 0)
		return json_incref(manifest);
	/* Half an export would keep the folder from being used again. */
	for (size_t i = 0; i < OUTPUTS; i++)
		(void)unlinkat(dir, output_files[i], 0);
	return NULL;
}

static int empty(int dir)
{
	scoped_names struct names files = { 0 };
	int result = io_list(dir, ".", &files);

	for (size_t i = 0; i < files.count && result == 0; i++)
		result = unlinkat(dir, files.items[i], 0);
	return result;
}

/* One at a time, in one draft folder, so that a kill leaves at most one behind. */
json_t *export_keep(const struct spool *spool, const struct item *item,
		    const struct report_request *request, struct err *e)
{
	scoped_free char *path = text_format("%s/%s", spool->path, item_area_name(AREA_EXPORTS));

	if (spool_prepare(spool, e) < 0)
		return NULL;

	scoped_fd int exports = spool_make_dir(spool, AT_FDCWD, path);
	scoped_fd int draft = exports < 0 || TEMP_FAILURE_RETRY(flock(exports, LOCK_EX)) < 0
				      ? -1
				      : spool_make_dir(spool, exports, DRAFT);

	if (draft < 0 || empty(draft) < 0) {
		err_set(e, errno, "cannot write in %s", path);
		return NULL;
	}

	scoped_json json_t *manifest = export_fill(spool, draft, *request, spool, e);
	scoped_fd int guest = manifest ? spool_make_dir(spool, exports, item->name) : -1;

	if (manifest && (guest < 0 ||
			 (renameat2(exports, DRAFT, guest, item->run.text, RENAME_NOREPLACE) < 0 &&
			  errno != EEXIST) ||
			 fsync(guest) < 0 || fsync(exports) < 0)) {
		err_set(e, errno, "cannot write in %s", path);
		return NULL;
	}
	spool_note_seal(spool);
	return json_incref(manifest);
}
