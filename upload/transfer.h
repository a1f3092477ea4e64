/* Gets one file into the store, and makes sure that it is there. */
#pragma once

#include "upload/upload_file.h"

/*
 * Fills object from the HEAD that confirmed it. Never overwrites: other content under the key is
 * an error with STATUS_FINDING. A file that neither side has is one too, with ENOENT.
 */
must_check int transfer_file(const struct upload_file *object_file, struct object *object,
			     struct err *e);

/* The same for bytes in memory. Takes over metadata, which may be NULL. */
must_check int transfer_bytes(struct store *store, const char *key, const struct buffer *bytes,
			      int64_t retain_until, json_t *metadata, struct err *e);

/* Whether an earlier call confirmed the file, and noted so for its size or with transfer_note. */
bool transfer_is_noted(const struct upload_file *object_file);
must_check int transfer_note(const struct upload_file *object_file, const struct object *object,
			     struct err *e);
