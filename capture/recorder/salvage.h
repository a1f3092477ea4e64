/* Repairing a segment whose writer died. This decompresses, so it runs without privileges. */
#pragma once

#include "capture/protocol.h"
#include "core/process/confine.h"

/*
 * Makes the file a whole segment that holds every whole record it had, and describes the result.
 * A file without a whole header becomes empty. Returns -1 with errno set.
 */
must_check int salvage_segment(int fd, struct file_summary *summary);

extern const struct confined_program salvage_program;
