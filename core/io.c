#include "core/io.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/amount.h"
#include "core/mem.h"
#include "core/text.h"

void io_close(int *fd)
{
	const int saved = errno;

	if (*fd >= 0)
		close(*fd);
	*fd = -1;
	errno = saved;
}

int io_take(int *fd)
{
	const int taken = *fd;

	*fd = -1;
	return taken;
}

int io_write(int fd, const void *data, size_t len)
{
	for (size_t done = 0; done < len;) {
		const ssize_t n =
			TEMP_FAILURE_RETRY(write(fd, (const char *)data + done, len - done));

		if (n < 0)
			return -1;
		done += (size_t)n;
	}
	return 0;
}

int io_write_at(int fd, const void *data, size_t len, uint64_t offset)
{
	for (size_t done = 0; done < len;) {
		const ssize_t n = TEMP_FAILURE_RETRY(
			pwrite(fd, (const char *)data + done, len - done, (off_t)(offset + done)));

		if (n < 0)
			return -1;
		done += (size_t)n;
	}
	return 0;
}

ssize_t io_read_at(int fd, void *data, size_t len, uint64_t offset)
{
	size_t done = 0;

	while (done < len) {
		const ssize_t n = TEMP_FAILURE_RETRY(
			pread(fd, (char *)data + done, len - done, (off_t)(offset + done)));

		if (n < 0)
			return -1;
		if (n == 0)
			break;
		done += (size_t)n;
	}
	return (ssize_t)done;
}

char *io_slurp(int fd, size_t limit, size_t *len)
{
	size_t room = 4096;
	size_t used = 0;
	char *data = mem_resize(NULL, room + 1, 1);
	ssize_t n;

	while ((n = TEMP_FAILURE_RETRY(read(fd, data + used, room - used))) > 0) {
		used += (size_t)n;
		if (used > limit) {
			errno = EFBIG;
			break;
		}
		if (used == room) {
			room *= 2;
			data = mem_resize(data, room + 1, 1);
		}
	}
	if (n != 0) {
		free(data);
		return NULL;
	}
	data[used] = '\0';
	if (len)
		*len = used;
	return data;
}

char *io_slurp_end(int fd, size_t limit, size_t *len)
{
	const off_t size = lseek(fd, 0, SEEK_END);
	const size_t wanted = size < 0 ? 0 : amount_min((uint64_t)size, limit);
	char *data = mem_zeroed(wanted + 1, 1);
	const ssize_t got = size < 0 ? -1 : io_read_at(fd, data, wanted, (uint64_t)size - wanted);

	if (got < 0) {
		free(data);
		return NULL;
	}
	*len = (size_t)got;
	return data;
}

int io_open_plain(int dir, const char *path)
{
	struct stat st;

	/* Looking first keeps a device from being opened at all. */
	if (fstatat(dir, path, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return -1;
	if (!S_ISREG(st.st_mode)) {
		errno = S_ISLNK(st.st_mode) ? ELOOP : EINVAL;
		return -1;
	}
	return openat(dir, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
}

char *io_slurp_at(int dir, const char *path, size_t limit, size_t *len)
{
	scoped_fd int fd = io_open_plain(dir, path);

	return fd < 0 ? NULL : io_slurp(fd, limit, len);
}

int io_open_dir(int dir, const char *path)
{
	return openat(dir, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

int io_make_dir(int dir, const char *path, mode_t mode)
{
	if (mkdirat(dir, path, mode) < 0)
		return errno == EEXIST ? io_open_dir(dir, path) : -1;
	scoped_fd int made = io_open_dir(dir, path);
	scoped_fd int parent = made < 0 ? -1 : io_open_dir(made, "..");

	return parent < 0 || fchmod(made, mode) < 0 || fsync(parent) < 0 ? -1 : io_take(&made);
}

int io_memory_file(const void *data, size_t len)
{
	scoped_fd int fd = memfd_create("tapwitness", MFD_CLOEXEC);

	return fd < 0 || io_write_at(fd, data, len, 0) < 0 ? -1 : io_take(&fd);
}

int io_replace(int dir, const char *name, const char *text, mode_t mode, bool durable)
{
	return io_replace_bytes(dir, name, text, strlen(text), mode, durable);
}

int io_replace_bytes(int dir, const char *name, const void *data, size_t len, mode_t mode,
		     bool durable)
{
	scoped_free char *draft = text_format(".%s.new", name);
	scoped_fd int fd =
		openat(dir, draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, mode);

	if (fd < 0)
		return -1;
	if (fchmod(fd, mode) < 0 || io_write(fd, data, len) < 0 || (durable && fsync(fd) < 0) ||
	    renameat(dir, draft, dir, name) < 0) {
		const int cause = errno;

		unlinkat(dir, draft, 0);
		errno = cause;
		return -1;
	}
	return durable ? fsync(dir) : 0;
}

int io_trim_to_line(int fd)
{
	struct stat st;

	if (fstat(fd, &st) < 0)
		return -1;
	for (uint64_t end = (uint64_t)st.st_size; end > 0;) {
		char block[4096];
		const uint64_t start = end > sizeof(block) ? end - sizeof(block) : 0;
		const ssize_t n = io_read_at(fd, block, end - start, start);

		if (n < 0)
			return -1;
		const char *newline = memrchr(block, '\n', (size_t)n);

		if (newline)
			return ftruncate(fd, (off_t)start + (newline - block) + 1);
		end = start;
	}
	return ftruncate(fd, 0);
}

int io_append_line(int fd, const char *line)
{
	const off_t size = lseek(fd, 0, SEEK_END);
	char last = '\n';

	if (size < 0 || (size > 0 && io_read_at(fd, &last, 1, (uint64_t)size - 1) < 0) ||
	    (last != '\n' && (io_trim_to_line(fd) < 0 || lseek(fd, 0, SEEK_END) < 0)))
		return -1;
	return io_write(fd, line, strlen(line));
}

bool io_lies_inside(const char *path, const char *folder)
{
	scoped_free char *real_path = realpath(path, NULL);
	scoped_free char *real_folder = realpath(folder, NULL);

	if (!real_path || !real_folder || !text_starts(real_path, real_folder))
		return false;
	const char next = real_path[strlen(real_folder)];

	return !next || next == '/' || text_equal(real_folder, "/");
}

char *io_absolute(const char *base, const char *path)
{
	if (path[0] == '/')
		return text_copy(path);
	scoped_free char *here = base ? text_copy(base) : getcwd(NULL, 0);

	return text_format("%s%s%s", here ? here : ".", here && text_ends(here, "/") ? "" : "/",
			   path);
}

char *io_parent(const char *path)
{
	const char *slash = strrchr(path, '/');

	if (!slash)
		return text_copy(".");
	return text_format("%.*s", slash == path ? 1 : (int)(slash - path), path);
}

int io_each_name(int dir, const char *path, io_name_visitor *visit, void *context)
{
	scoped_fd int fd = io_open_dir(dir, path);
	DIR *stream = fd < 0 ? NULL : fdopendir(fd);
	const struct dirent *entry;

	if (!stream)
		return -1;
	io_take(&fd);
	for (errno = 0; (entry = readdir(stream)); errno = 0) {
		if (!text_equal(entry->d_name, ".") && !text_equal(entry->d_name, "..") &&
		    !visit(context, entry->d_name))
			break;
	}
	const int cause = entry ? 0 : errno;

	closedir(stream);
	errno = cause;
	return cause ? -1 : 0;
}

static bool add_name(void *names, const char *name)
{
	names_add(names, name);
	return true;
}

int io_list(int dir, const char *path, struct names *names)
{
	if (io_each_name(dir, path, add_name, names) < 0)
		return -1;
	names_sort(names);
	return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): our own folders are only a few deep */
int io_remove_tree(int dir, const char *name)
{
	scoped_names struct names entries = { 0 };

	if (unlinkat(dir, name, 0) == 0 || errno == ENOENT)
		return 0;
	scoped_fd int folder = errno == EISDIR ? io_open_dir(dir, name) : -1;

	if (folder < 0 || io_list(folder, ".", &entries) < 0)
		return errno == ENOENT ? 0 : -1;
	for (size_t i = 0; i < entries.count; i++) {
		if (io_remove_tree(folder, entries.items[i]) < 0)
			return -1;
	}
	return unlinkat(dir, name, AT_REMOVEDIR) == 0 || errno == ENOENT ? 0 : -1;
}
