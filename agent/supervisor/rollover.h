/* Sealing a long run's bundle and going on in the next, between one frame and another. */
#pragma once

#include "agent/supervisor/run.h"

/* Starts a rollover when one is due, and completes it once the recorder has closed its files. */
void rollover_advance(struct run *run);
