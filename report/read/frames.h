/* Every frame of an input, with the NICs of a bundle merged by time. */
#pragma once

#include "core/cursor.h"
#include "evidence/input_reader.h"

enum side {
	SIDE_GUEST,
	SIDE_NETWORK,
	SIDE_UNKNOWN,
};

/* Where and when something was seen. Numbers count from 1, as in Wireshark. */
struct mark {
	int64_t time;
	uint64_t frame; /* in the merged capture; 0 for what is no frame */
	uint32_t file;  /* in the input */
	uint32_t file_frame;
};

struct captured {
	struct mark mark;
	struct cursor bytes;
	uint32_t length; /* on the wire */
	int link;        /* DLT_... */
	enum side side;  /* that sent it */
	uint32_t nic;    /* in the manifest */
};

typedef void frames_visitor(void *context, const struct captured *frame);

/*
 * Reads each file as far as it can, and adds a line to damage for each that ends early. Fails only
 * if a file cannot be opened, or is no capture at all.
 */
must_check int frames_each(const struct input_reader *input, frames_visitor *visit, void *context,
			   struct names *damage, struct err *e);
