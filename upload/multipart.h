/* A large file in equal parts. The parts that are done are noted, and survive a kill. */
#pragma once

#include "upload/upload_file.h"

/*
 * Completes the upload only if the whole file had the bundle's hash. EEXIST and ESTALE mean that
 * the key may be there all the same; after either, the next call starts from nothing.
 */
must_check int multipart_send(const struct upload_file *object_file, struct err *e);

/* Aborts an upload of this file that an earlier call left, if there is one. */
void multipart_abandon(const struct upload_file *object_file);
