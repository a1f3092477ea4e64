/* Live copies of a console for operators. A slow viewer misses bytes; it never holds anyone up. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define VIEWERS_MAX 8
#define VIEW_HISTORY ((size_t)64 * 1024)

struct viewer {
	int fd;
	uint64_t shown;
};

struct view {
	uint8_t history[VIEW_HISTORY];
	uint64_t total;
	struct viewer viewers[VIEWERS_MAX];
	size_t count;
};

void view_feed(struct view *view, const uint8_t *bytes, size_t len);

/* Takes over a non-blocking socket. With no room left, it is closed. */
void view_join(struct view *view, int fd, bool backlog);

/* Sends what each viewer will take. Returns whether any of them is still behind. */
bool view_pump(struct view *view);
