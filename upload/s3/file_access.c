#include "upload/s3/file_access.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The rights of Landlock's first version, so that every kernel enforces the same. */
#define HANDLED (((LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1) & ~LANDLOCK_ACCESS_FS_READ_DIR)
#define READ LANDLOCK_ACCESS_FS_READ_FILE
#define REMOVE LANDLOCK_ACCESS_FS_REMOVE_FILE
#define OF_A_FILE (READ | LANDLOCK_ACCESS_FS_WRITE_FILE)
#define WRITE (OF_A_FILE | REMOVE | LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_DIR)

static bool has_landlock(void)
{
	return syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) > 0;
}

static int grant(int ruleset, const char *path, uint64_t rights, struct err *e)
{
	scoped_fd int fd = open(path, O_PATH | O_CLOEXEC);
	struct stat st;

	if (fd < 0 && (errno == ENOENT || errno == ENOTDIR || errno == EACCES))
		return 0;
	if (fd < 0 || fstat(fd, &st) < 0)
		return err_set(e, errno, "cannot open %s", path);

	const struct landlock_path_beneath_attr rule = {
		.allowed_access = S_ISDIR(st.st_mode) ? rights : rights & OF_A_FILE, .parent_fd = fd
	};

	if (rule.allowed_access &&
	    syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) < 0)
		return err_set(e, errno, "cannot keep the access to %s", path);
	return 0;
}

static int grant_each(int ruleset, const struct names *paths, uint64_t rights, struct err *e)
{
	for (size_t i = 0; i < paths->count; i++) {
		if (grant(ruleset, paths->items[i], rights, e) < 0)
			return -1;
	}
	return 0;
}

int file_access_enforce(const struct file_access *access, struct err *e)
{
	const struct landlock_ruleset_attr handled = { .handled_access_fs = HANDLED };

	if (!has_landlock())
		return 0;

	scoped_fd int ruleset =
		(int)syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0);

	if (ruleset < 0)
		return err_set(e, errno, "cannot start a Landlock ruleset");
#ifdef __SANITIZE_ADDRESS__
	if (grant(ruleset, "/proc", READ, e) < 0)
		return -1;
#endif
	if (grant_each(ruleset, &access->read, READ, e) < 0 ||
	    grant_each(ruleset, &access->write, WRITE, e) < 0 ||
	    grant_each(ruleset, &access->remove, REMOVE, e) < 0)
		return -1;
	if (syscall(SYS_landlock_restrict_self, ruleset, 0) < 0)
		return err_set(e, errno, "cannot enforce the Landlock ruleset");
	return 1;
}

void file_access_free(struct file_access *access)
{
	names_free(&access->read);
	names_free(&access->write);
	names_free(&access->remove);
}
