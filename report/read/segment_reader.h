/* One NIC's segments, frame by frame. libpcap would not say which way a frame went. */
#pragma once

#include <inttypes.h>

#include "core/config/spec.h"
#include "decode/packet.h"
#include "evidence/input_reader.h"

#define READERS_MAX SPEC_NICS_MAX

struct segment_reader {
	const struct input_reader *input;
	struct names *damage;
	struct segment_file *files;
	size_t count;
	size_t next;
	struct unpack *in;
	bool swapped; /* written by a host of the other byte order */
	bool has_frame;
	uint8_t *block;
	struct captured frame; /* valid until the next advance */
};

void segment_reader_init(struct segment_reader *reader, const struct input_reader *input,
			 uint32_t nic, struct names *damage);
/* The same for the one file of its answers from before a rollover, if there is one. */
void segment_reader_init_earlier(struct segment_reader *reader, const struct input_reader *input,
				 uint32_t nic, struct names *damage);
must_check int segment_reader_advance(struct segment_reader *reader, struct err *e);
void segment_reader_free(struct segment_reader *reader);

/* A line of damage, from a file's name, the frames that were read, and the cause. */
#define DAMAGE_FORMAT "%s was read only up to frame %" PRIu64 ": %s"
