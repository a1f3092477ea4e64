/* What `attach` was given, a file or a folder, read into memory within the limits of a bundle. */
#pragma once

#include "evidence/bundle.h"

/* A zeroed struct is empty. */
struct attach_source {
	struct attachment files[BUNDLE_ATTACHMENTS_MAX];
	char *contents[BUNDLE_ATTACHMENTS_MAX];
	size_t count;
	struct names names;
	struct names sources;
	size_t left_out; /* what a folder held beside files and folders; each is logged */
};

/* path may be "-". as replaces its own name, unless it is NULL. Free source either way. */
must_check int attach_source_read(struct attach_source *source, const char *path, const char *as,
				  struct err *e);

void attach_source_free(struct attach_source *source);
#define scoped_attach_source __attribute__((cleanup(attach_source_free)))
