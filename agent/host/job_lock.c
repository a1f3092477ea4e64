#include "agent/host/job_lock.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/mem.h"
#include "core/text.h"

/* libvirt's QEMU runs as a user of its own, which must get to the files that libvirt gives it. */
#define PASSABLE 0711

#define scoped_spool __attribute__((cleanup(spool_free)))

static struct spool jobs_of(const struct spool *spool)
{
	return (struct spool){ text_format("%s/" SPOOL_JOBS, spool->path), SPOOL_NO_GROUP };
}

int job_folder_open(const struct spool *spool)
{
	scoped_spool struct spool jobs = jobs_of(spool);

	return io_make_dir(AT_FDCWD, jobs.path, PASSABLE);
}

int job_lock_take(struct run_lock *lock, const struct spool *spool, const char *name, struct err *e)
{
	scoped_spool struct spool jobs = jobs_of(spool);
	scoped_fd int top = job_folder_open(spool);
	scoped_fd int run = top < 0 ? -1 : io_make_dir(top, "run", PASSABLE);

	if (run < 0)
		return err_set(e, errno, "cannot set up %s", jobs.path);
	const int taken = run_lock_take(lock, &jobs, name, true, e);

	if (taken > 0 && fchmod(lock->dir, PASSABLE) < 0)
		return err_set(e, errno, "cannot set up %s", lock->path);
	return taken;
}

bool job_lock_is_held(const struct spool *spool, const char *name)
{
	scoped_spool struct spool jobs = jobs_of(spool);

	return name_is_valid(name) && run_lock_is_live(&jobs, name);
}

char *job_record_path(const struct spool *spool, const char *name)
{
	return text_format("%s/" SPOOL_JOBS "/run/%s/" JOB_RECORD, spool->path, name);
}

bool job_has_guest(const struct spool *spool, const char *name)
{
	scoped_free char *record = job_record_path(spool, name);

	return job_lock_is_held(spool, name) || (name_is_valid(name) && access(record, F_OK) == 0);
}

int job_lock_list(const struct spool *spool, struct names *names, struct err *e)
{
	return spool_guests(spool, SPOOL_JOBS "/run", names, e);
}

int job_lock_admit(const struct spool *spool, const char *name, struct err *e)
{
	if (!job_lock_is_held(spool, name))
		return err_set(e, 0,
			       "%s still has a dead job's sample; run 'tapwitness job recover'",
			       name);
	if (!run_lock_is_live(spool, name))
		return err_set(e, 0, "a job has taken %s, and its run is not armed", name);
	return 0;
}
