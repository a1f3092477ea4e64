/* The files of a bundle that its gateway writes. */
#pragma once

#include "evidence/bundle.h"

/*
 * Each opens its file for appending alone, or returns -1 with errno set. They first deal with what
 * a dead gateway left: a part of a line is cut off, and the queue is split. With expected, a log
 * that is not there is a gap.
 */
must_check int gateway_open_log(struct bundle *bundle, bool expected);
must_check int gateway_open_keys(struct bundle *bundle);
must_check int gateway_open_queue(struct bundle *bundle);

/* The last that is done for the keys and the queue, once nobody writes them. A queue that stays is
 * a gap. */
void gateway_finish_files(struct bundle *bundle);
