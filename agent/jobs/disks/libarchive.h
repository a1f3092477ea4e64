/* libarchive, for the tar files on a job's two disks. */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "core/library.h"

/* clang-format off */
#define LIBARCHIVE_FUNCTIONS(X)                                                                    \
	X(read_new) X(read_support_format_tar) X(read_open_fd) X(read_next_header) X(read_data)    \
	X(write_new) X(write_set_format_ustar) X(write_open_fd) X(write_header) X(write_data)      \
	X(write_close) X(free)                                                                     \
	X(entry_new) X(entry_free) X(entry_pathname) X(entry_hardlink) X(entry_filetype)           \
	X(entry_set_pathname) X(entry_set_size) X(entry_set_mode)
/* clang-format on */

struct libarchive {
#define LIBARCHIVE_MEMBER(name) LIBRARY_MEMBER(archive_, name)
	LIBARCHIVE_FUNCTIONS(LIBARCHIVE_MEMBER)
#undef LIBARCHIVE_MEMBER
};

/* NULL on error. */
const struct libarchive *libarchive_load(struct err *e);
