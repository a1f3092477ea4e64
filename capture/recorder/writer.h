/* The recorder's second thread. It compresses, hashes and writes, and enforces caps and floor. */
#pragma once

#include "capture/recorder/writer_io.h"

/* Returns after COMMAND_FINISH. */
void writer_run(struct writer *writer);
