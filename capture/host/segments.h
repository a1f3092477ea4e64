/* A bundle's capture files, as the supervisor names, lists and repairs them. */
#pragma once

#include "capture/protocol.h"
#include "evidence/bundle.h"

char *segments_path(const char *series, uint32_t number);

/* Lists a finished segment, or removes it if it is empty. Returns whether it was kept. */
bool segments_finish(struct bundle *bundle, const char *path, const struct file_summary *summary);

/* Repairs a segment whose writer died. It still has to be finished. */
must_check int segments_salvage(const struct bundle *bundle, const char *path,
				struct file_summary *summary, struct err *e);

/* Adds up the finished segments of one series. */
void segments_count(const struct bundle *bundle, const char *series, uint64_t frames[DIRECTIONS]);
