#include "retention/samples.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/digest.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"

static bool is_same(const char *a, const char *b)
{
	return io_lies_inside(a, b) && io_lies_inside(b, a);
}

static bool is_ours(const struct spool *spool, const char *folder, const char *config_folder)
{
	static const char *const parts[] = { "evidence",    "exports",      "keys",
					     "run",         SPOOL_RECEIPTS, SPOOL_HOLDS,
					     SPOOL_ADDENDA, SPOOL_OUTBOX,   SPOOL_JOBS,
					     SPOOL_INDEX,   SPOOL_CACHE,    SPOOL_LEDGER };

	for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
		scoped_free char *path = text_format("%s/%s", spool->path, parts[i]);

		if (io_lies_inside(folder, path))
			return true;
	}
	return is_same(folder, spool->path) || is_same(folder, config_folder);
}

/* An archive can give a file any date, and one in the future must not keep it for ever. */
static int64_t arrival(const struct stat *st, int64_t now)
{
	if (st->st_mtim.tv_sec > now / SECOND)
		return clock_of(st->st_ctim);
	return st->st_mtim.tv_sec < 0 ? 0 : clock_of(st->st_mtim);
}

static int expire_file(struct sweep *sweep, int dir, const char *name, struct err *e)
{
	const int64_t age = sweep->retention->samples;
	scoped_free char *path = text_format("%s/%s", sweep->retention->samples_dir, name);
	struct digest digest;
	struct stat st;

	if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(st.st_mode))
		return 0;

	const int64_t came = arrival(&st, sweep->now);
	struct due due;
	struct sweep_entry entry = { false, path, due.reason, (uint64_t)st.st_size, NULL };

	TEXT_PUT(due.reason, "it was written %s, and samples is %s", clock_format_brief(came).text,
		 units_format_duration(age).text);
	sweep_judge(sweep, came, age, proven_age_of(&sweep->clocks, came, age), SWEEP_OWN_CLOCK,
		    &due);
	if (!due.is_due) {
		sweep_keep_young(sweep, &entry, due.is_disputed);
		return 0;
	}

	scoped_fd int fd = io_open_plain(dir, name);

	if (fd < 0 || digest_of_file(fd, &digest, &entry.bytes) < 0)
		return errno == ENOENT ? 0 : err_set(e, errno, "cannot read %s", path);
	entry.sha256 = digest.hex;
	if (sweep_remove(sweep, &entry, e) < 0)
		return -1;
	return !sweep->dry_run && unlinkat(dir, name, 0) < 0 && errno != ENOENT
		       ? err_set(e, errno, "cannot remove %s", path)
		       : 0;
}

int samples_expire(struct sweep *sweep, const char *config_folder, struct err *e)
{
	scoped_names struct names names = { 0 };

	if (!sweep->retention->samples_dir)
		return 0;

	scoped_free char *folder = text_copy(sweep->retention->samples_dir);

	/* With either of these at its end, the kernel would follow a link after all. */
	while (strlen(folder) > 1 && (text_ends(folder, "/") || text_ends(folder, "/.")))
		folder[strlen(folder) - 1] = '\0';

	scoped_fd int dir = io_open_dir(AT_FDCWD, folder);

	if (dir < 0 && errno == ENOENT)
		return 0;
	if (dir < 0 || io_list(dir, ".", &names) < 0)
		return err_set(e, errno, "samples_dir %s must be a folder, and no link", folder);
	if (is_ours(sweep->spool, folder, config_folder))
		return err_usage(e,
				 "samples_dir %s holds tapwitness's own files; give the samples a "
				 "folder of their own",
				 folder);
	if (!sweep->dry_run && faccessat(dir, ".", W_OK, AT_EACCESS) < 0)
		return err_set(
			e, errno,
			"cannot write in samples_dir %s (under systemd, add it to ReadWritePaths=)",
			folder);
	for (size_t i = 0; i < names.count; i++) {
		if (expire_file(sweep, dir, names.items[i], e) < 0)
			sweep_complain(sweep, e);
	}
	return sweep_sync(sweep, e);
}
