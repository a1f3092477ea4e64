#include "agent/jobs/disks/results.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "agent/jobs/disks/results_reader.h"
#include "core/amount.h"
#include "core/buffer.h"
#include "core/clock.h"
#include "core/config/job_profile.h"
#include "core/digest.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/name.h"
#include "core/process/child.h"
#include "core/text.h"
#include "evidence/job_facts.h"

#define READ_TIMEOUT (30 * SECOND)

static bool add_file(struct results *r, const struct results_message *message)
{
	if (json_array_size(r->files) == RESULTS_FILES_MAX || message->number > r->room - r->used ||
	    !memchr(message->path, '\0', sizeof(message->path)))
		return false;
	scoped_free char *shown = text_escape(message->path);

	json_push(r->files, json_build("{ss+ ss so}", "file", BUNDLE_RESULTS "/",
				       name_for_file(message->path, &r->names), "path", shown,
				       "bytes", json_count(message->number)));
	r->used += message->number;
	return true;
}

bool results_on_message(void *results, const char *data, size_t len)
{
	struct results *r = results;
	struct results_message message;

	if (len != sizeof(message))
		return false;
	memcpy(&message, data, len);
	switch (message.kind) {
	case RESULTS_STARTED:
		r->started = true;
		return true;
	case RESULTS_FILE:
		return add_file(r, &message);
	case RESULTS_LEFT_OUT:
		r->left_out = amount_min(message.number, UINT32_MAX);
		return true;
	case RESULTS_STATUS:
		r->has_status = true;
		r->status = message.number;
		return r->status <= RESULTS_TIMED_OUT;
	case RESULTS_DAMAGED:
		r->damaged = true;
		return true;
	default:
		return false;
	}
}

/* Only once the reader has ended, since it could change them until then. */
static void hash_files(struct results *r)
{
	const char *at = r->contents;

	json_each_item(r->files, i, file) {
		json_put(file, "sha256",
			 json_text(digest_of(at, json_get_count(file, "bytes")).hex));
		at += json_get_count(file, "bytes");
	}
}

int results_read(struct results *r, int disk, const char *guest, struct err *e)
{
	static const struct child_kind kind = { RESULTS_VERB, "the reader of the results", 1,
						results_on_message };
	scoped_fd int contents = -1;
	struct child reader;
	struct stat st;

	*r = (struct results){ json_build("[]") };
	if (fstat(disk, &st) < 0)
		return err_set(e, errno, "cannot read the results disk");
	r->room = amount_min((uint64_t)st.st_size, JOB_RESULTS_MAX);
	r->contents = child_share_memory("tapwitness-results", r->room, &contents);
	if (!r->contents)
		return err_set(e, errno, "there is no memory for the results");
	const int fds[] = { disk, contents };
	const struct child_launch launch = { &kind, r, guest, fds, ARRAY_LEN(fds), READ_TIMEOUT };
	const int result = child_run(&reader, &launch, e);

	hash_files(r);
	if (result == 0 && !reader.succeeded)
		return err_set(e, 0, "%s failed (%s)", kind.title, reader.end.text);
	return result;
}

/* That of their lines in SHA256SUMS, which anyone can take from the bundle. */
static struct digest hash_of(const struct results *r)
{
	scoped_json json_t *hashes = json_build("{}");
	scoped_names struct names files = { 0 };
	scoped_buffer struct buffer lines = { 0 };

	json_each_item(r->files, i, file) {
		names_add(&files, json_get_text(file, "file"));
		json_put(hashes, json_get_text(file, "file"),
			 json_text(json_get_text(file, "sha256")));
	}
	names_sort(&files);
	for (size_t i = 0; i < files.count; i++)
		buffer_format(&lines, "%s  %s\n", json_get_text(hashes, files.items[i]),
			      files.items[i]);
	return digest_of(lines.data, lines.len);
}

void results_describe(const struct results *r, json_t *job)
{
	const bool is_whole = r->has_status && !r->damaged;
	const bool timed_out = is_whole && r->status == RESULTS_TIMED_OUT;

	if (is_whole)
		job_set_stage(job, STAGE_REPORTED);
	else if (r->damaged || json_array_size(r->files))
		job_set_stage(job, STAGE_RESULTS);
	else if (r->started)
		job_set_stage(job, STAGE_COMMAND);
	json_merge(job,
		   json_build("{so sb ss sO so}", "exit_status",
			      is_whole && !timed_out ? json_count(r->status) : json_null(),
			      "command_timed_out", timed_out, "results_sha256", hash_of(r).hex,
			      "results", r->files, "results_left_out", json_count(r->left_out)));
}

void results_free(struct results *r)
{
	if (r->contents)
		munmap(r->contents, r->room);
	json_decref(r->files);
	names_free(&r->names);
}
