/* A bundle's capture files, as the supervisor names, lists and repairs them. */
#pragma once

#include "capture/protocol.h"
#include "core/process/child.h"
#include "evidence/bundle.h"

char *segments_path(const char *series, uint32_t number);

/* Lists a finished segment, or removes it if it is empty. Returns whether it was kept. */
bool segments_finish(struct bundle *bundle, const char *path, const struct file_summary *summary);

/* The repair of a segment whose writer died, by a child. It still has to be finished. */
struct salvage {
	struct child child;
	bool answered;
	struct file_summary summary;
};

/* With a loop, it is over when the child has no pid. With NULL, it is over on return. */
void segments_salvage(struct salvage *salvage, const struct bundle *bundle, const char *path,
		      const struct loop *loop);

/* Once it is over: fails unless the summary is to be believed. */
must_check int segments_salvaged(const struct salvage *salvage, const struct bundle *bundle,
				 const char *path, struct err *e);

/* Adds up the finished segments of one series. */
void segments_count(const struct bundle *bundle, const char *series, uint64_t frames[DIRECTIONS]);
