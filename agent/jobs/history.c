#include "agent/jobs/history.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/host/job_lock.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"

#define REFUSALS "refused.json"
#define NOTE_MAX MIB

static const char *const states[] = { "done", "failed" };

json_t *history_entry(const char *profile, const char *state, const char *sample, int64_t time)
{
	return json_build("{ss ss ss? so sn sn sn}", "profile", profile, "state", state,
			  "sample_sha256", sample, "time", json_time(time), "run", "verdict",
			  "error");
}

static char *path_of(const struct spool *spool, const char *profile, const char *rest)
{
	return text_format("%s/" SPOOL_JOBS "/history/%s/%s", spool->path, profile, rest);
}

int history_open(const struct spool *spool, const char *profile, struct err *e)
{
	scoped_fd int jobs = job_folder_open(spool);
	scoped_fd int all = jobs < 0 ? -1 : io_make_dir(jobs, "history", 0700);
	const int dir = all < 0 ? -1 : io_make_dir(all, profile, 0700);

	return dir < 0 ? err_set(e, errno, "cannot write in %s/" SPOOL_JOBS, spool->path) : dir;
}

int history_add(const struct spool *spool, const json_t *entry, struct err *e)
{
	const char *state = json_get_text(entry, "state");
	const char *sample = json_get_text(entry, "sample_sha256");
	scoped_free char *failure = text_format("failed/%s", sample);
	scoped_free char *text = json_line(entry);
	scoped_fd int top = history_open(spool, json_get_text(entry, "profile"), e);

	if (top < 0)
		return -1;
	scoped_fd int dir = io_make_dir(top, state, 0700);

	if (dir < 0 || TEMP_FAILURE_RETRY(flock(dir, LOCK_EX)) < 0 ||
	    io_replace(dir, sample, text, 0600, true) < 0)
		return err_set(e, errno, "cannot note the job in %s/" SPOOL_JOBS, spool->path);
	if (text_equal(state, "done"))
		unlinkat(top, failure, 0);
	return 0;
}

bool history_has_done(const struct spool *spool, const char *profile, const char *sample,
		      const struct digest *fingerprint)
{
	scoped_free char *folder = path_of(spool, profile, "done");
	scoped_free char *path = io_absolute(folder, sample);
	scoped_json json_t *entry = json_read_at(AT_FDCWD, path, NOTE_MAX);

	return text_equal(json_get_text(entry, "fingerprint"), fingerprint->hex);
}

/* Not durably, since a flood must cost little. */
int history_add_refusals(const struct spool *spool, const char *profile, json_t *entries,
			 struct err *e)
{
	scoped_fd int dir = history_open(spool, profile, e);
	scoped_json json_t *earlier = dir < 0 ? NULL : json_read_at(dir, REFUSALS, NOTE_MAX);
	scoped_json json_t *all = json_build("[]");

	if (dir < 0)
		return -1;
	json_array_extend(all, earlier);
	json_array_extend(all, entries);
	while (json_array_size(all) > HISTORY_REFUSALS_MAX)
		json_array_remove(all, 0);
	scoped_free char *text = json_line(all);

	if (io_replace(dir, REFUSALS, text, 0600, false) < 0)
		return err_set(e, errno, "cannot note a refusal in %s/" SPOOL_JOBS, spool->path);
	return 0;
}

struct note {
	struct digest sample;
	int64_t time;
};

struct notes {
	int dir;
	struct note *items;
	size_t count;
};

static void notes_free(struct notes *notes)
{
	io_close(&notes->dir);
	free(notes->items);
}
#define scoped_notes __attribute__((cleanup(notes_free)))

static int compare_notes(const void *a, const void *b)
{
	return COMPARE(((const struct note *)a)->time, ((const struct note *)b)->time);
}

static int list_notes(struct notes *notes, const struct spool *spool, const char *profile,
		      const char *state, struct err *e)
{
	scoped_free char *path = path_of(spool, profile, state);
	scoped_names struct names files = { 0 };
	struct stat st;

	*notes = (struct notes){ io_open_dir(AT_FDCWD, path) };
	if (notes->dir < 0 || io_list(notes->dir, ".", &files) < 0)
		return errno == ENOENT ? 0 : err_set(e, errno, "cannot list %s", path);
	for (size_t i = 0; i < files.count; i++) {
		struct note note;

		if (!digest_is_hex(files.items[i]) ||
		    !TEXT_PUT(note.sample.hex, "%s", files.items[i]) ||
		    fstatat(notes->dir, files.items[i], &st, 0) < 0)
			continue;
		note.time = clock_of(st.st_mtim);
		APPEND(notes->items, notes->count, note);
	}
	SORT(notes->items, notes->count, compare_notes);
	return 0;
}

int history_prune(const struct spool *spool, const char *profile, int64_t age, struct err *e)
{
	for (size_t s = 0; s < ARRAY_LEN(states); s++) {
		const size_t most = text_equal(states[s], "failed") ? HISTORY_FAILED_MAX : SIZE_MAX;
		scoped_notes struct notes notes;

		if (list_notes(&notes, spool, profile, states[s], e) < 0)
			return -1;
		for (size_t i = 0; i < notes.count; i++) {
			if (notes.count - i > most ||
			    clock_after(notes.items[i].time, age) < clock_wall())
				unlinkat(notes.dir, notes.items[i].sample.hex, 0);
		}
	}
	return 0;
}

int history_each(const struct spool *spool, const char *profile, history_visitor *visit,
		 void *context, struct err *e)
{
	scoped_free char *path = path_of(spool, profile, REFUSALS);
	scoped_json json_t *refusals = json_read_at(AT_FDCWD, path, NOTE_MAX);

	for (size_t s = 0; s < ARRAY_LEN(states); s++) {
		scoped_notes struct notes notes;

		if (list_notes(&notes, spool, profile, states[s], e) < 0)
			return -1;
		for (size_t i = 0; i < notes.count; i++) {
			scoped_json json_t *entry =
				json_read_at(notes.dir, notes.items[i].sample.hex, NOTE_MAX);

			json_object_del(entry, "fingerprint");
			if (entry)
				visit(context, entry);
		}
	}
	json_each_item(refusals, i, entry)
		visit(context, entry);
	return 0;
}
