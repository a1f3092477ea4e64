#include "evidence/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <grp.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "evidence/clock_log.h"

#define JOURNAL_MAX (256 * MIB)
#define BYTES_NEEDED (256 * KIB)
#define FILES_NEEDED 8

int spool_init(struct spool *spool, const char *path, const char *group, struct err *e)
{
	const struct group *entry = group ? getgrnam(group) : NULL;

	*spool = (struct spool){ .path = io_absolute(NULL, path),
				 .group = entry ? entry->gr_gid : SPOOL_NO_GROUP };
	for (size_t len = strlen(spool->path); len > 1 && spool->path[len - 1] == '/'; len--)
		spool->path[len - 1] = '\0';
	if (!*path)
		return err_usage(e, "the state folder's path is empty; give --state DIR");
	if (group && !entry)
		return err_usage(e,
				 "there is no group '%s'; create it, or change group in [evidence]",
				 group);
	return 0;
}

void spool_free(struct spool *spool)
{
	free(spool->path);
	spool->path = NULL;
}

static int make_folder(const char *path, mode_t mode)
{
	if (mkdir(path, mode) == 0)
		return chmod(path, mode);
	return errno == EEXIST ? 0 : -1;
}

static int make_with_parents(const char *path)
{
	scoped_free char *partial = text_copy(path);

	for (char *slash = partial; (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		if (make_folder(partial, 0755) < 0)
			return -1;
		*slash = '/';
	}
	return make_folder(path, 0755);
}

/* What is right is left alone, since a unit's sandbox may have it read-only. */
static int set_readers(const struct spool *spool, int fd, mode_t with_group)
{
	const bool has_group = spool->group != SPOOL_NO_GROUP;
	const mode_t mode = has_group ? with_group : with_group & 0700;
	struct stat st;

	if (fstat(fd, &st) < 0)
		return -1;
	if (has_group && st.st_gid != spool->group && fchown(fd, (uid_t)-1, spool->group) < 0)
		return -1;
	return (st.st_mode & ALLPERMS) == mode ? 0 : fchmod(fd, mode);
}

int spool_prepare(const struct spool *spool, struct err *e)
{
	scoped_free char *keys = text_format("%s/keys", spool->path);
	scoped_free char *run = text_format("%s/run", spool->path);
	scoped_free char *evidence = text_format("%s/evidence", spool->path);

	/* First, since what follows changes the dates from which a first note takes its origin. */
	clock_log_begin(spool->path);
	if (make_with_parents(spool->path) < 0 || make_folder(keys, 0755) < 0 ||
	    make_folder(run, 0700) < 0 || make_folder(evidence, 0700) < 0)
		return err_set(e, errno,
			       "cannot set up the state folder %s (choose another with --state)",
			       spool->path);
	/* The operator may have linked evidence/ to a larger disk. */
	scoped_fd int bundles = open(evidence, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	scoped_fd int top = open(spool->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	scoped_fd int receipts = spool_make_dir(spool, top, SPOOL_RECEIPTS);
	scoped_fd int holds = spool_make_dir(spool, top, SPOOL_HOLDS);

	if (bundles < 0 || receipts < 0 || holds < 0 || set_readers(spool, bundles, 0750) < 0 ||
	    fsync(top) < 0)
		return err_set(e, errno, "cannot set up the folders in %s", spool->path);
	return 0;
}

/* A file system with no limit says that it has no blocks, or no inodes, at all. */
static bool is_full(const char *path)
{
	struct statvfs disk;

	if (statvfs(path, &disk) < 0)
		return false;
	return (disk.f_blocks && (uint64_t)disk.f_bavail * disk.f_frsize < BYTES_NEEDED) ||
	       (disk.f_files && disk.f_favail < FILES_NEEDED);
}

bool spool_is_full(const struct spool *spool)
{
	scoped_free char *evidence = text_format("%s/evidence", spool->path);

	return is_full(spool->path) || is_full(evidence);
}

bool spool_means_full(int error)
{
	return error == ENOSPC || error == EDQUOT;
}

/* Anyone could hold a lock on the state folder itself, but only root on run/. */
int spool_lock(const struct spool *spool, struct err *e)
{
	scoped_free char *run = text_format("%s/run", spool->path);
	scoped_fd int lock =
		make_folder(run, 0700) < 0 ? -1 : open(run, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (lock < 0 || TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)) < 0)
		return err_set(e, errno, "cannot lock %s", run);
	return io_take(&lock);
}

int spool_make_dir(const struct spool *spool, int dir, const char *name)
{
	if (mkdirat(dir, name, 0700) < 0 && errno != EEXIST)
		return -1;
	scoped_fd int fd = io_open_dir(dir, name);

	return fd < 0 || set_readers(spool, fd, 0750) < 0 ? -1 : io_take(&fd);
}

int spool_make_file(const struct spool *spool, int dir, const char *name, int flags)
{
	scoped_fd int fd =
		openat(dir, name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC | flags, 0600);

	return fd < 0 || set_readers(spool, fd, 0640) < 0 ? -1 : io_take(&fd);
}

char *spool_bundle_path(const struct spool *spool, const char *name, const char *run)
{
	return text_format("%s/evidence/%s/%s", spool->path, name, run);
}

char *spool_run_path(const struct spool *spool, const char *name)
{
	return text_format("%s/run/%s", spool->path, name);
}

int spool_new_id(struct run_id *id, struct err *e)
{
	const int64_t now = clock_wall();
	const time_t seconds = now / SECOND;
	struct tm parts = { 0 };
	uint32_t random;

	if (getrandom(&random, sizeof(random), 0) != sizeof(random))
		return err_set(e, errno, "cannot draw a run id");
	gmtime_r(&seconds, &parts);
	const size_t len = strftime(id->text, sizeof(id->text), "%Y%m%dT%H%M%SZ-", &parts);

	/* Three digits are the fraction of the second, which separates hosts as well as chance. */
	text_put(id->text + len, sizeof(id->text) - len, "%03x%05x",
		 (unsigned int)(now % SECOND * 4096 / SECOND), random & 0xfffff);
	return 0;
}

bool spool_is_id(const char *text)
{
	static const char digits[] = "0123456789";

	return fnmatch("????????T??????Z-????????", text, 0) == 0 && strspn(text, digits) == 8 &&
	       strspn(text + 9, digits) == 6 && strspn(text + 17, TEXT_HEX_DIGITS) == 8;
}

int64_t spool_id_time(const struct run_id *id)
{
	const char *t = id->text;
	scoped_free char *text =
		text_format("%.4s-%.2s-%.5s:%.2s:%.3s", t, t + 4, t + 6, t + 11, t + 13);
	int64_t wall;

	return clock_parse(text, &wall) ? wall : 0;
}

static int list_matching(const char *path, bool (*wanted)(const char *), struct names *found,
			 struct err *e)
{
	scoped_names struct names all = { 0 };

	if (io_list(AT_FDCWD, path, &all) < 0 && errno != ENOENT)
		return err_set(e, errno, "cannot list %s", path);
	for (size_t i = 0; i < all.count; i++) {
		if (wanted(all.items[i]))
			names_add(found, all.items[i]);
	}
	return 0;
}

int spool_guests(const struct spool *spool, const char *area, struct names *guests, struct err *e)
{
	scoped_free char *path = text_format("%s/%s/", spool->path, area);

	return list_matching(path, name_is_valid, guests, e);
}

int spool_runs(const struct spool *spool, const char *name, struct names *runs, struct err *e)
{
	scoped_free char *path = text_format("%s/evidence/%s", spool->path, name);

	return list_matching(path, spool_is_id, runs, e);
}

int spool_journals(const struct spool *spool, const char *name, const char *suffix,
		   struct names *runs, struct err *e)
{
	scoped_free char *path = spool_run_path(spool, name);
	scoped_names struct names entries = { 0 };

	if (io_list(AT_FDCWD, path, &entries) < 0 && errno != ENOENT)
		return err_set(e, errno, "cannot list %s", path);
	for (size_t i = 0; i < entries.count; i++) {
		char *dot = strrchr(entries.items[i], '.');

		if (!dot || !text_equal(dot, suffix))
			continue;
		*dot = '\0';
		if (spool_is_id(entries.items[i]))
			names_add(runs, entries.items[i]);
	}
	return 0;
}

static char *journal_path(const struct spool *spool, const char *name, const char *run,
			  const char *suffix)
{
	return text_format("%s/run/%s/%s%s", spool->path, name, run, suffix);
}

bool spool_is_open(const struct spool *spool, const char *name, const char *run)
{
	scoped_free char *journal = journal_path(spool, name, run, SPOOL_JOURNAL_SUFFIX);

	return access(journal, F_OK) == 0;
}

json_t *spool_read_journal(const struct spool *spool, const char *name, const char *run)
{
	scoped_free char *journal = journal_path(spool, name, run, SPOOL_JOURNAL_SUFFIX);

	return json_read_at(AT_FDCWD, journal, JOURNAL_MAX);
}

json_t *spool_read_sealed_journal(const struct spool *spool, const char *name, const char *run)
{
	scoped_free char *journal = journal_path(spool, name, run, SPOOL_SEALED_SUFFIX);

	return json_read_at(AT_FDCWD, journal, JOURNAL_MAX);
}

void spool_note_seal(const struct spool *spool)
{
	scoped_free char *path = text_format("%s/last-sealed", spool->path);

	clock_log_note(NULL, spool->path);
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);

	io_close(&fd);
}

static char *failure_mark(const struct spool *spool, const char *name)
{
	return text_format("%s/evidence/%s/.start-failed", spool->path, name);
}

/* With no older bundle there is no folder for the mark, and no need for one. */
void spool_note_start(const struct spool *spool, const char *name, bool succeeded)
{
	scoped_free char *mark = failure_mark(spool, name);

	if (!succeeded) {
		mknod(mark, S_IFREG | 0600, 0);
		return;
	}
	unlink(mark);
	clock_log_note(NULL, spool->path);
}

bool spool_start_failed(const struct spool *spool, const char *name)
{
	scoped_free char *mark = failure_mark(spool, name);

	return access(mark, F_OK) == 0;
}

int spool_check_latest(const struct spool *spool, const char *run, struct err *e)
{
	if (!name_is_valid(run) || !spool_start_failed(spool, run))
		return 0;
	return err_set(
		e, 0,
		"the last start of %s failed and left no bundle; name an earlier run by its id",
		run);
}

static bool is_folder(const char *path)
{
	struct stat st;

	return stat(path, &st) == 0 && S_ISDIR(st.st_mode);
}

/* Fills the name and id from "NAME/RUN-ID", if that is what the text is. */
static bool split_reference(const char *text, struct bundle_ref *ref)
{
	const char *slash = strchr(text, '/');

	if (!slash || !spool_is_id(slash + 1))
		return false;
	scoped_free char *name = text_format("%.*s", (int)(slash - text), text);

	return name_is_valid(name) && TEXT_PUT(ref->name, "%s", name) &&
	       TEXT_PUT(ref->run.text, "%s", slash + 1);
}

static bool find_in_spool(const struct spool *spool, const char *reference, struct bundle_ref *ref)
{
	if (!split_reference(reference, ref))
		return false;
	ref->path = spool_bundle_path(spool, ref->name, ref->run.text);
	if (is_folder(ref->path))
		return true;
	bundle_ref_free(ref);
	return false;
}

static void adopt_path(const struct spool *spool, const char *path, struct bundle_ref *ref)
{
	scoped_free char *evidence = text_format("%s/evidence", spool->path);
	scoped_free char *root = realpath(evidence, NULL);
	scoped_free char *real = realpath(path, NULL);

	if (root && real && text_starts(real, root) && real[strlen(root)] == '/')
		split_reference(real + strlen(root) + 1, ref);
	ref->path = text_copy(path);
}

/* Adds "NAME/RUN-ID" for each guest that has a bundle with that id. */
static int find_id(const struct spool *spool, const char *id, struct names *found, struct err *e)
{
	scoped_names struct names guests = { 0 };

	if (spool_guests(spool, "evidence", &guests, e) < 0)
		return -1;
	for (size_t i = 0; i < guests.count; i++) {
		scoped_free char *path = spool_bundle_path(spool, guests.items[i], id);

		if (is_folder(path))
			names_format(found, "%s/%s", guests.items[i], id);
	}
	if (found->count > 1)
		return err_usage(e, "both %s and %s have that id; write one of those",
				 found->items[0], found->items[1]);
	return 0;
}

int spool_find(const struct spool *spool, const char *run, struct bundle_ref *ref, struct err *e)
{
	scoped_names struct names runs = { 0 };
	scoped_names struct names found = { 0 };

	*ref = (struct bundle_ref){ 0 };
	if (name_is_valid(run) && spool_runs(spool, run, &runs, e) < 0 && !is_folder(run))
		return -1;
	/* A folder of that name was a RUN before an id was. */
	if (runs.count)
		names_format(&found, "%s/%s", run, runs.items[runs.count - 1]);
	else if (spool_is_id(run) && !is_folder(run) && find_id(spool, run, &found, e) < 0)
		return -1;
	const char *reference = found.count ? found.items[0] : run;

	if (find_in_spool(spool, reference, ref))
		return 0;
	if (!is_folder(run))
		return err_set(e, 0, "no bundle '%s' in %s or at that path; see 'tapwitness list'",
			       run, spool->path);
	adopt_path(spool, run, ref);
	return 0;
}

void bundle_ref_free(struct bundle_ref *ref)
{
	free(ref->path);
	*ref = (struct bundle_ref){ 0 };
}
