/*
 * Writing what in-line rings hold. Every frame there has passed, so it is written whatever the caps
 * say; they act earlier, in inline_limits.h.
 *
 * A NIC's spare file is written only when no segment will take the ring's frames: the disk is full,
 * or the supervisor, who makes the files, is dead. It then becomes the next segment.
 */
#pragma once

#include "capture/recorder/writer_io.h"

/* Writes a chunk of each ring. Returns whether there is more to write at once. */
bool inline_writer_turn(struct writer *writer);

/* Writes all that has passed so far. What the disk refuses stays in the ring. */
void inline_writer_flush(struct writer *writer);
