#include "agent/host/run_lock.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/mem.h"
#include "core/text.h"

#define LOCK_NAME "lock"
#define PATIENCE (60 * SECOND)
#define RETRY_INTERVAL (5 * MILLISECOND)

/* Each is a lock on one byte of the lock file. */
enum lock_byte {
	BYTE_OWNER,
	BYTE_LIVE,
	BYTE_WRITER,
};

enum attempt {
	ATTEMPT_FAILED = -1,
	ATTEMPT_LIVE,
	ATTEMPT_TAKEN,
	ATTEMPT_BUSY,
};

static int lock_byte(int fd, enum lock_byte byte, short type)
{
	struct flock lock = { .l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1 };

	return fcntl(fd, F_OFD_SETLK, &lock);
}

/* If the kernel will not say, the run is taken for alive. */
static bool is_held(int fd, enum lock_byte byte)
{
	struct flock lock = {
		.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1
	};

	return fcntl(fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

static enum attempt attempt(struct claim *claim, const char *path, bool live)
{
	struct stat st;

	if (mkdir(path, 0700) < 0 && errno != EEXIST)
		return ATTEMPT_FAILED;
	scoped_fd int dir = io_open_dir(AT_FDCWD, path);
	scoped_fd int lock =
		dir < 0 ? -1
			: openat(dir, LOCK_NAME, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

	/* The last owner removes the folder and the file as it leaves. */
	if (lock < 0)
		return errno == ENOENT ? ATTEMPT_BUSY : ATTEMPT_FAILED;
	if (is_held(lock, BYTE_LIVE))
		return ATTEMPT_LIVE;
	if (lock_byte(lock, BYTE_OWNER, F_WRLCK) < 0)
		return errno == EAGAIN || errno == EACCES ? ATTEMPT_BUSY : ATTEMPT_FAILED;
	if (fstat(lock, &st) < 0)
		return ATTEMPT_FAILED;
	if (st.st_nlink == 0 || is_held(lock, BYTE_WRITER))
		return ATTEMPT_BUSY;
	if (live && lock_byte(lock, BYTE_LIVE, F_WRLCK) < 0)
		return ATTEMPT_FAILED;
	*claim = (struct claim){ .path = text_copy(path),
				 .dir = io_take(&dir),
				 .lock = io_take(&lock) };
	return ATTEMPT_TAKEN;
}

int claim_take(struct claim *claim, const struct spool *spool, const char *name, bool live,
	       struct err *e)
{
	scoped_free char *path = spool_run_path(spool, name);
	const int64_t deadline = clock_steady() + PATIENCE;
	enum attempt result;

	while ((result = attempt(claim, path, live)) == ATTEMPT_BUSY) {
		if (clock_steady() > deadline)
			return err_as(
				e, STATUS_LATER,
				"the last run of %s is still being written or salvaged; try again",
				name);
		clock_sleep(RETRY_INTERVAL);
	}
	return result == ATTEMPT_FAILED ? err_set(e, errno, "cannot lock %s", path) : (int)result;
}

int claim_for_writer(const struct claim *claim, struct err *e)
{
	scoped_fd int fd = openat(claim->dir, LOCK_NAME, O_RDONLY | O_CLOEXEC);

	if (fd < 0 || lock_byte(fd, BYTE_WRITER, F_RDLCK) < 0)
		return err_set(e, errno, "cannot lock %s", claim->path);
	return io_take(&fd);
}

void claim_release(struct claim *claim)
{
	if (!claim->path)
		return;
	unlinkat(claim->dir, CLAIM_CONTROL, 0);
	unlinkat(claim->dir, LOCK_NAME, 0);
	rmdir(claim->path);
	io_close(&claim->lock);
	io_close(&claim->dir);
	free(claim->path);
	claim->path = NULL;
}

bool claim_is_live(const struct spool *spool, const char *name)
{
	scoped_free char *path = text_format("%s/run/%s/" LOCK_NAME, spool->path, name);
	scoped_fd int lock = open(path, O_RDONLY | O_CLOEXEC);

	return lock >= 0 && is_held(lock, BYTE_LIVE);
}
