#include "report/export.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/buffer.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/key.h"
#include "evidence/layout.h"
#include "report/analysis.h"

#define DRAFT ".draft"

static const char *const output_files[OUTPUTS] = { [OUTPUT_TEXT] = "report.json",
						   [OUTPUT_PAGE] = "report.html",
						   [OUTPUT_CONSOLE] = "console.txt",
						   [OUTPUT_PCAP] = "capture.pcap" };

static int write_file(const struct spool *spool, int dir, const char *name, const void *data,
		      size_t len, struct err *e)
{
	scoped_fd int fd = spool_make_file(spool, dir, name, O_EXCL);

	return fd < 0 || io_write(fd, data, len) < 0 || fsync(fd) < 0
		       ? err_set(e, errno, "cannot write %s", name)
		       : 0;
}

/* A file with nothing in it is left out. */
static int finish_file(int dir, const char *name, int fd, struct buffer *sums, struct err *e)
{
	struct digest digest;
	uint64_t size;

	if (fsync(fd) < 0 || digest_of_file(fd, &digest, &size) < 0 ||
	    (!size && unlinkat(dir, name, 0) < 0))
		return err_set(e, errno, "cannot write %s", name);
	if (size)
		buffer_format(sums, "%s  %s\n", digest.hex, name);
	return 0;
}

static json_t *describe(const struct input *run, const json_t *result)
{
	static const char *const copied[] = { "format",  "name",  "run",        "host",
					      "started", "ended", "end_reason", "completeness",
					      "gaps",    "labels" };
	json_t *manifest =
		json_build("{ss ss so sO?}", "kind", "export", "bundle_sha256", run->seal.hex,
			   "verdict", json_text(json_get_text(result, "verdict")), "left_out",
			   json_object_get(result, "left_out"));

	for (size_t i = 0; i < ARRAY_LEN(copied); i++)
		json_merge(manifest, json_build("{sO?}", copied[i],
						json_object_get(run->manifest, copied[i])));
	return manifest;
}

static int seal(const struct spool *spool, int dir, const json_t *manifest, struct buffer *sums,
		EVP_PKEY *key, struct err *e)
{
	scoped_free char *text = json_pretty(manifest);
	uint8_t signature[KEY_SIGNATURE_SIZE];

	buffer_format(sums, "%s  " BUNDLE_MANIFEST "\n", digest_of(text, strlen(text)).hex);
	if (write_file(spool, dir, BUNDLE_MANIFEST, text, strlen(text), e) < 0 ||
	    write_file(spool, dir, BUNDLE_SUMS, sums->data, sums->len, e) < 0 ||
	    (key &&
	     (key_sign(key, sums->data, sums->len, signature, e) < 0 ||
	      write_file(spool, dir, BUNDLE_SIGNATURE, signature, sizeof(signature), e) < 0)))
		return -1;
	return fsync(dir) < 0 ? err_set(e, errno, "cannot write the export") : 0;
}

json_t *export_fill(const struct spool *spool, int dir, struct report_request c, EVP_PKEY *key,
		    struct err *e)
{
	scoped_buffer struct buffer sums = { 0 };
	bool good = true;

	c.output_limit = 2 * EXPORT_PCAP_MAX;
	for (size_t i = 0; i < OUTPUTS; i++) {
		c.outputs[i] = spool_make_file(spool, dir, output_files[i], O_EXCL);
		if (c.outputs[i] < 0)
			good = err_set(e, errno, "cannot write %s", output_files[i]) == 0;
	}

	scoped_json json_t *result = good ? report_worker_run(&c, e) : NULL;
	scoped_json json_t *manifest = describe(c.inputs[INPUT_RUN], result);

	good = result;
	for (size_t i = 0; i < OUTPUTS; i++) {
		good = good && finish_file(dir, output_files[i], c.outputs[i], &sums, e) == 0;
		io_close(&c.outputs[i]);
	}
	return good && seal(spool, dir, manifest, &sums, key, e) == 0 ? json_incref(manifest)
								      : NULL;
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
		    const struct report_request *c, struct err *e)
{
	scoped_key EVP_PKEY *key = spool_prepare(spool, e) < 0 ? NULL : key_load_host(spool, e);
	scoped_free char *path = text_format("%s/%s", spool->path, item_area_name(AREA_EXPORTS));

	if (!key)
		return NULL;

	scoped_fd int exports = spool_make_dir(spool, AT_FDCWD, path);
	scoped_fd int draft = exports < 0 || TEMP_FAILURE_RETRY(flock(exports, LOCK_EX)) < 0
				      ? -1
				      : spool_make_dir(spool, exports, DRAFT);

	if (draft < 0 || empty(draft) < 0) {
		err_set(e, errno, "cannot write in %s", path);
		return NULL;
	}

	scoped_json json_t *manifest = export_fill(spool, draft, *c, key, e);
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
