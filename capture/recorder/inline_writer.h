/*
 * Writing what in-line rings hold. Every frame there has passed, so it is written whatever the caps
 * say. The caps and the disk act earlier, on the limit up to which the program takes frames.
 *
 * Each NIC has a spare file, whose space is allocated and covers all that its limit lets in. It is
 * written only when no segment will take the ring's frames: the disk is full, or the supervisor,
 * who makes the files, is dead. It then becomes the next segment.
 */
#pragma once

#include "capture/recorder/writer_io.h"

/* For a new NIC, and before its segment: an earlier recorder's spare may be all the room there is.
 */
void inline_writer_open_spare(struct writer *writer, uint32_t index);

/* Writes a chunk of each ring. Returns whether there is more to write at once. */
bool inline_writer_turn(struct writer *writer);

/* Writes all that has passed so far. What the disk refuses stays in the ring. */
void inline_writer_flush(struct writer *writer);

/* Sets space aside, and then each ring's limit. Notes a cap that is reached, or disk trouble. */
void inline_writer_set_limits(struct writer *writer);
