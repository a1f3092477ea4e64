/* The files that a process keeps, as Landlock enforces it from Linux 5.13 on. */
#pragma once

#include "core/io.h"

/*
 * Each path stands for all that lies below it. One that does not exist grants nothing. Any folder
 * can still be listed, and open descriptors still work.
 */
struct file_access {
	struct names read;
	struct names write;  /* also read, create and remove: plain files and folders, no links */
	struct names remove; /* files */
};

/* Returns 1, or 0 if the kernel has no Landlock, or -1. It binds this thread and its later ones. */
must_check int file_access_enforce(const struct file_access *access, struct err *e);

void file_access_free(struct file_access *access);
#define scoped_file_access __attribute__((cleanup(file_access_free)))
