#include "agent/host/run_lock.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/mem.h"
#include "core/text.h"

#define TAKE_TIMEOUT (60 * SECOND)
#define RETRY_INTERVAL (5 * MILLISECOND)

/* Each is a lock on one byte of the lock file. */
enum lock_byte {
	BYTE_OWNER,
	BYTE_LIVE,
	BYTE_WRITER,
};

enum lock_result {
	ATTEMPT_FAILED = -1,
	ATTEMPT_LIVE,
	ATTEMPT_TAKEN,
	ATTEMPT_BUSY,
};

static int lock_byte(int fd, enum lock_byte byte, short type)
{
	struct flock range = { .l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1 };

	return fcntl(fd, F_OFD_SETLK, &range);
}

/* If the kernel will not say, the run is taken for alive. */
static bool is_held(int fd, enum lock_byte byte)
{
	struct flock range = {
		.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1
	};

	return fcntl(fd, F_OFD_GETLK, &range) < 0 || range.l_type != F_UNLCK;
}

static enum lock_result attempt(struct run_lock *lock, const char *path, bool live)
{
	struct stat st;

	if (mkdir(path, 0700) < 0 && errno != EEXIST)
		return ATTEMPT_FAILED;
	scoped_fd int dir = io_open_dir(AT_FDCWD, path);
	scoped_fd int fd = dir < 0 ? -1
				   : openat(dir, RUN_LOCK_FILE,
					    O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

	/* The last owner removes the folder and the file as it leaves. */
	if (fd < 0)
		return errno == ENOENT ? ATTEMPT_BUSY : ATTEMPT_FAILED;
	if (is_held(fd, BYTE_LIVE))
		return ATTEMPT_LIVE;
	if (lock_byte(fd, BYTE_OWNER, F_WRLCK) < 0)
		return errno == EAGAIN || errno == EACCES ? ATTEMPT_BUSY : ATTEMPT_FAILED;
	if (fstat(fd, &st) < 0)
		return ATTEMPT_FAILED;
	if (st.st_nlink == 0 || is_held(fd, BYTE_WRITER))
		return ATTEMPT_BUSY;
	if (live && lock_byte(fd, BYTE_LIVE, F_WRLCK) < 0)
		return ATTEMPT_FAILED;
	*lock = (struct run_lock){ .path = text_copy(path),
				   .dir = io_take(&dir),
				   .fd = io_take(&fd) };
	return ATTEMPT_TAKEN;
}

int run_lock_take(struct run_lock *lock, const struct spool *spool, const char *name, bool live,
		  struct err *e)
{
	scoped_free char *path = spool_run_path(spool, name);
	const int64_t deadline = clock_steady() + TAKE_TIMEOUT;
	enum lock_result result;

	while ((result = attempt(lock, path, live)) == ATTEMPT_BUSY) {
		if (clock_steady() > deadline)
			return err_as(
				e, STATUS_LATER,
				"the last run of %s is still being written or salvaged; try again",
				name);
		clock_sleep(RETRY_INTERVAL);
	}
	return result == ATTEMPT_FAILED ? err_set(e, errno, "cannot lock %s", path) : (int)result;
}

int run_lock_for_writer(const struct run_lock *lock, struct err *e)
{
	scoped_fd int fd = openat(lock->dir, RUN_LOCK_FILE, O_RDONLY | O_CLOEXEC);

	if (fd < 0 || lock_byte(fd, BYTE_WRITER, F_RDLCK) < 0)
		return err_set(e, errno, "cannot lock %s", lock->path);
	return io_take(&fd);
}

void run_lock_release(struct run_lock *lock)
{
	if (!lock->path)
		return;
	unlinkat(lock->dir, RUN_LOCK_CONTROL, 0);
	unlinkat(lock->dir, RUN_LOCK_FILE, 0);
	rmdir(lock->path);
	io_close(&lock->fd);
	io_close(&lock->dir);
	free(lock->path);
	lock->path = NULL;
}

bool run_lock_is_live(const struct spool *spool, const char *name)
{
	scoped_free char *path = text_format("%s/run/%s/" RUN_LOCK_FILE, spool->path, name);
	scoped_fd int fd = open(path, O_RDONLY | O_CLOEXEC);

	return fd >= 0 && is_held(fd, BYTE_LIVE);
}
