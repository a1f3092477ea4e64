/* How the supervisor acts on a recorder's notes. A recorder may be subverted, so all is checked. */
#pragma once

#include "agent/supervisor/recorder_process.h"

/* Handles one note from a channel, and drops the channel at its end. False if there was none. */
bool recording_read_message(struct recording *recording, int *channel);

/* Answers the writer thread. */
void recording_answer(const struct recording *recording, int32_t error, int fd);

/* Repairs, finishes and counts the segments that a dead recorder left open. */
void recording_salvage(struct recording *recording);
