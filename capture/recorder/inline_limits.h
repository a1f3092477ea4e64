/*
 * How much the in-line rings may take. The caps and the disk act here, on the limit up to which the
 * program takes frames, and never on a frame that has passed.
 *
 * Each NIC has a spare file, whose space is allocated and covers all that its limit lets in.
 * inline_writer.h says when it is written.
 */
#pragma once

#include "capture/recorder/writer_io.h"

/* For a new NIC, before its segment: an earlier recorder's spare may be all the room there is. */
void inline_limits_open_spare(struct writer *writer, uint32_t index);

/* Sets space aside, and then each ring's limit. Notes a cap that is reached, or disk trouble. */
void inline_limits_set(struct writer *writer);
