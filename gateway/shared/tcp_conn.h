/* One non-blocking TCP socket, with what is still to be sent on it. */
#pragma once

#include "core/buffer.h"
#include "core/loop.h"

struct line {
	int fd; /* -1 while closed */
	struct watch watch;
	struct watch owner;
	bool may_read; /* until a call finds otherwise */
	bool may_write;
	bool ended;  /* nothing more will come */
	bool broken; /* nothing more can be sent */
	bool shut;   /* we have said that nothing more will be */
	int error;   /* why it broke */
	bool abrupt;
	struct buffer out;
	size_t sent; /* of out */
};

/* Takes over fd, and calls owner whenever there may be news. False if it cannot be watched. */
bool line_open(struct line *line, const struct loop *loop, int fd, struct watch owner);

/* Also drops what was not sent. */
void line_close(struct line *line);

/* Returns how many bytes there were. */
size_t line_read(struct line *line, void *data, size_t size);

/* Sends up to most bytes of out, and returns how many. */
size_t line_flush(struct line *line, uint64_t most);
void line_shut(struct line *line);

/* Whether closing it, or this process's death, resets the connection. line_shut undoes it. */
void line_set_abrupt(struct line *line, bool abrupt);

static inline size_t line_unsent(const struct line *line)
{
	return line->out.len - line->sent;
}
