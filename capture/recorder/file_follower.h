/* Reading a file that grows, and that may be emptied and written again at any moment. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define FOLLOW_TAIL 256

struct follower {
	int fd; /* its offset is shared with the supervisor, and so outlives a recorder */
	uint64_t offset;
	uint8_t tail[FOLLOW_TAIL]; /* what stood before the offset when it was read */
	size_t tail_len;
	int64_t skipped_mtime; /* while nothing has been read after content that was skipped */
	int64_t touched_since;
};

/* Takes over fd, and starts at its offset. */
void follower_start(struct follower *follow, int fd);

/*
 * Reads like read(2). If the file was cut or rewritten, starts over. That sets *cut, unless it is
 * certain that all that went is content which was there before the run.
 */
ssize_t follower_read(struct follower *follow, uint8_t *out, size_t size, bool *cut);
