/* The finished segments of a run that is still going. */
#pragma once

#include "evidence/progress.h"
#include "upload/upload_context.h"

struct live_counts {
	atomic_size_t stored;
	atomic_size_t dropped;
};

/* Stores those that are new and, with drop_segments, removes from the disk what is safe to. */
must_check int live_send(const struct upload_context *context, const struct item *item,
			 struct progress *progress, struct live_counts *counts, struct err *e);
