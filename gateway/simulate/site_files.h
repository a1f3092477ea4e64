/*
 * The operator's `files`. The gateway can open none, so the supervisor packs the folder into one
 * anonymous file: for each, its path with a NUL, its length as a uint64_t, and its bytes.
 */
#pragma once

#include "core/cursor.h"
#include "core/map.h"
#include "core/units.h"

#define SITE_FILES_MAX 10000
#define SITE_BYTES_MAX (256 * MIB)

/* Returns the pack, or -1. Errors have STATUS_USAGE. */
must_check int site_files_pack(const char *folder, struct err *e);

/* A zeroed struct has none. */
struct site_files {
	struct map by_path; /* to a struct cursor, inside the pack */
};

void site_files_index(struct site_files *files, struct cursor pack);

/*
 * HOST/PATH, or else the same below the folder "default". A path that ends in a slash, or is a
 * folder's, stands for its index.html. name then points to the file's own path. NULL for none.
 */
const struct cursor *site_files_find(const struct site_files *files, const char *host,
				     const char *target, const char **name);
