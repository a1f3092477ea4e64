/* Descriptors, files and folders. Functions without a struct err return -1 and set errno. */
#pragma once

#include <sys/types.h>

#include "core/err.h"
#include "core/names.h"

/* Closes *fd if it is open and sets it to -1. Keeps errno. */
void io_close(int *fd);
#define scoped_fd __attribute__((cleanup(io_close)))

/* Returns *fd and sets it to -1: the way to keep a scoped_fd. */
int io_take(int *fd);

must_check int io_write(int fd, const void *data, size_t len);
must_check int io_write_at(int fd, const void *data, size_t len, uint64_t offset);

/* Reads until len bytes or the end of the file, and returns how many. */
must_check ssize_t io_read_at(int fd, void *data, size_t len, uint64_t offset);

/*
 * Reads a descriptor to its end into a new, terminated buffer. len may be NULL. More than limit
 * bytes is EFBIG.
 */
char *io_slurp(int fd, size_t limit, size_t *len);

/* The same for a file's last limit bytes. */
char *io_slurp_end(int fd, size_t limit, size_t *len);

/* Opens a plain file for reading. A link is ELOOP; a FIFO, device or folder is EINVAL. */
int io_open_plain(int dir, const char *path);

/* io_open_plain and io_slurp in one. */
char *io_slurp_at(int dir, const char *path, size_t limit, size_t *len);

/* Opens a folder, unless the last part of the path is a link. */
int io_open_dir(int dir, const char *path);

/* The same, after durably making it with exactly that mode if it is missing. */
int io_make_dir(int dir, const char *path, mode_t mode);

/* Returns an anonymous file that holds the data, positioned at its start. */
int io_memory_file(const void *data, size_t len);

/* Replaces a file whole or not at all. With durable, it also survives a power cut. */
must_check int io_replace(int dir, const char *name, const char *text, mode_t mode, bool durable);
must_check int io_replace_bytes(int dir, const char *name, const void *data, size_t len,
				mode_t mode, bool durable);

/* Adds one line to a log, after cutting off what a kill left of the last one. */
must_check int io_append_line(int fd, const char *line);

/* Whether path is folder or lies below it, once links are resolved. */
bool io_lies_inside(const char *path, const char *folder);

/* Cuts an unfinished last line off a text file. */
must_check int io_trim_to_line(int fd);

/* Returns path as seen from base (NULL for the working folder), without resolving links. */
char *io_absolute(const char *base, const char *path);

/* Returns the part of an absolute path before its last slash. The caller frees it. */
char *io_parent(const char *path);

/* Removes a file, or a folder of ours with all in it. Follows no link. What is gone is no error. */
int io_remove_tree(int dir, const char *name);

/* Returns false to end the walk. It may remove the entry. */
typedef bool io_name_visitor(void *context, const char *name);

/* Visits what io_list would give, in no order, for a folder that may be too large to hold. */
must_check int io_each_name(int dir, const char *path, io_name_visitor *visit, void *context);

/* Adds a folder's entries, sorted, without "." and "..". */
must_check int io_list(int dir, const char *path, struct names *names);
