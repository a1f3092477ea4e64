/* A bundle's capture files, as the supervisor names, lists and repairs them. */
#pragma once

#include "capture/protocol.h"
#include "core/process/child.h"
#include "evidence/bundle.h"

char *segments_path(const char *series, uint32_t number);

/* A NIC's spare file; see capture/recorder/inline_writer.h. The caller frees the path. */
char *segments_spare_path(const char *series);
void segments_remove_spare(const struct bundle *bundle, const char *series);

/* Makes the spare the segment of that number. Returns -1 with errno set. */
must_check int segments_take_spare(const struct bundle *bundle, const char *series,
				   uint32_t number);

/* Takes the spare along at a rollover. One that is not there is no error. */
must_check int segments_move_spare(const struct bundle *from, const struct bundle *to,
				   const char *series, struct err *e);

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
