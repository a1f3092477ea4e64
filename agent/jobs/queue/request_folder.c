#include "agent/jobs/queue/request_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/jobs/history.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"

/* A folder with something in it is renamed so, which the path unit ignores. Root walks no such
 * tree. */
#define SET_ASIDE ".refused-"
/* Of new requests, the oldest among so many are kept. It bounds the memory that a flood takes. */
#define BATCH_MAX 4096
#define REFUSALS_LOGGED 10

int request_folder_open(struct request_folder *f, const struct spool *spool,
			const struct config_job *section, struct err *e)
{
	const char *own = section->profile.queue;
	scoped_free char *all = text_format("%s/" SPOOL_QUEUE, spool->path);

	*f = (struct request_folder){ section,
				      own ? text_copy(own) : io_absolute(all, section->run.name) };
	f->dir = io_open_dir(AT_FDCWD, f->path);
	if (f->dir < 0 && errno == ENOENT && !own && spool_prepare(spool, ERR_IGNORED) == 0) {
		scoped_fd int top = io_make_dir(AT_FDCWD, all, 0755);

		f->dir = top < 0 ? -1 : io_make_dir(top, section->run.name, 0755);
	}
	if (f->dir < 0)
		return err_set(e, errno, "the queue %s must be a folder, and no link", f->path);
	return 0;
}

void request_folder_close(struct request_folder *f)
{
	if (f->path)
		io_close(&f->dir);
	free(f->waiting);
	free(f->path);
}

struct scan {
	struct request_folder *folder;
	json_t *refusals; /* NULL to change nothing */
	struct map known; /* the names that were waiting */
	struct job_request *batch;
	size_t batch_count;
};

static char *file_of(const struct digest *sample)
{
	return text_format("%s" REQUEST_SUFFIX, sample->hex);
}

/* Returns -1 with errno set. */
static int remove_entry(int dir, const char *name)
{
	struct run_id id;

	if (unlinkat(dir, name, 0) == 0 || errno == ENOENT)
		return 0;
	if (errno != EISDIR)
		return -1;
	if (unlinkat(dir, name, AT_REMOVEDIR) == 0)
		return 0;
	scoped_free char *aside =
		spool_new_id(&id, ERR_IGNORED) < 0 ? NULL : text_format(SET_ASIDE "%s", id.text);

	return aside && (renameat(dir, name, dir, aside) == 0 || errno == ENOENT) ? 0 : -1;
}

static int refuse(const struct scan *s, const char *name, const char *why, struct err *e)
{
	struct request_folder *f = s->folder;

	if (!s->refusals)
		return 0;
	scoped_free char *shown = text_escape(name);
	scoped_free char *text = text_format("%s %s", shown, why);

	if (remove_entry(f->dir, name) < 0)
		return err_set(e, errno, "cannot remove %s from %s", shown, f->path);
	if (f->refused++ < REFUSALS_LOGGED)
		log_line("refused: %s", text);
	if (json_array_size(s->refusals) < HISTORY_REFUSALS_MAX) {
		json_t *entry = history_entry(f->section->run.name, "refused", NULL, clock_wall());

		json_put(entry, "error", json_text(text));
		json_push(s->refusals, entry);
	}
	return 0;
}

static int compare_requests(const void *a, const void *b)
{
	return COMPARE(((const struct job_request *)a)->time,
		       ((const struct job_request *)b)->time);
}

static int admit_batch(struct scan *s, struct err *e)
{
	struct request_folder *f = s->folder;

	SORT(s->batch, s->batch_count, compare_requests);
	for (size_t i = 0; i < s->batch_count; i++) {
		scoped_free char *name = file_of(&s->batch[i].sample);

		if (f->count < f->section->profile.queue_limit)
			APPEND(f->waiting, f->count, s->batch[i]);
		else if (refuse(s, name, "is past the queue_limit", e) < 0)
			return -1;
	}
	s->batch_count = 0;
	return 0;
}

static const char *fault_of(const char *name, const struct stat *st)
{
	if (!digest_is_hex(name) || !text_equal(name + DIGEST_HEX_LEN, REQUEST_SUFFIX))
		return "is not named <sha256>" REQUEST_SUFFIX ", in lower case";
	if (!S_ISREG(st->st_mode) || st->st_nlink != 1)
		return "is a link, or no plain file";
	return st->st_size ? "is not empty" : NULL;
}

static int scan_entry(struct scan *s, const char *name, struct err *e)
{
	struct job_request request;
	struct stat st;

	if (text_equal(name, ".") || text_equal(name, "..") || map_find_text(&s->known, name) ||
	    fstatat(s->folder->dir, name, &st, AT_SYMLINK_NOFOLLOW) < 0 ||
	    (S_ISDIR(st.st_mode) && text_starts(name, SET_ASIDE)))
		return 0;
	if (fault_of(name, &st))
		return refuse(s, name, fault_of(name, &st), e);
	TEXT_PUT(request.sample.hex, "%.*s", DIGEST_HEX_LEN, name);
	/* A caller can set the other times. */
	request.time = clock_of(st.st_ctim);
	APPEND(s->batch, s->batch_count, request);
	return s->batch_count == BATCH_MAX ? admit_batch(s, e) : 0;
}

static void keep_those_still_there(struct scan *s)
{
	struct request_folder *f = s->folder;
	size_t kept = 0;

	for (size_t i = 0; i < f->count; i++) {
		scoped_free char *name = file_of(&f->waiting[i].sample);
		struct stat st;

		if (fstatat(f->dir, name, &st, AT_SYMLINK_NOFOLLOW) < 0 || fault_of(name, &st))
			continue;
		map_add_text(&s->known, name, NULL);
		f->waiting[kept++] = f->waiting[i];
	}
	f->count = kept;
}

int request_folder_sort_out(struct request_folder *f, json_t *refusals, struct err *e)
{
	struct scan s = { f, refusals };
	scoped_fd int fd = io_open_dir(f->dir, ".");
	DIR *stream = fd < 0 ? NULL : fdopendir(fd);
	const struct dirent *entry;
	int result = 0;

	if (!stream)
		return err_set(e, errno, "cannot list %s", f->path);
	io_take(&fd);
	keep_those_still_there(&s);
	for (errno = 0; result == 0 && (entry = readdir(stream)); errno = 0)
		result = scan_entry(&s, entry->d_name, e);
	if (result == 0)
		result = errno ? err_set(e, errno, "cannot list %s", f->path) : admit_batch(&s, e);
	closedir(stream);
	map_free(&s.known);
	free(s.batch);
	return result;
}

int request_folder_list(struct request_folder *f, struct err *e)
{
	return request_folder_sort_out(f, NULL, e);
}

int request_folder_add(struct request_folder *f, const struct digest *sample, struct err *e)
{
	scoped_free char *name = file_of(sample);
	const uint64_t limit = f->section->profile.queue_limit;

	if (faccessat(f->dir, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
		return 0;
	if (request_folder_list(f, e) < 0)
		return -1;
	if (f->count >= limit)
		return err_as(e, STATUS_LATER,
			      "%s has its %" PRIu64 " request%s already; try again", f->path, limit,
			      text_plural(limit));
	scoped_fd int fd = openat(f->dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);

	if ((fd < 0 && errno != EEXIST) || fsync(f->dir) < 0)
		return err_set(e, errno, "cannot write in %s", f->path);
	return 0;
}

int request_folder_remove(const struct request_folder *f, const struct digest *sample,
			  struct err *e)
{
	scoped_free char *name = file_of(sample);

	return remove_entry(f->dir, name) < 0
		       ? err_set(e, errno, "cannot remove %s from %s", name, f->path)
		       : 0;
}
