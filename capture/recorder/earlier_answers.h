/*
 * The latest DNS and DHCP answers that reached one NIC. A guest goes on using them after a
 * rollover, so the next bundle gets a copy, without which its report would see only addresses.
 * The frames are told by their ports and kept as they are; nothing in them is decoded here.
 */
#pragma once

#include "capture/protocol.h"
#include "core/buffer.h"

/* Packet blocks. When newer is full it takes the place of older. */
struct latest_blocks {
	struct buffer older;
	struct buffer newer;
};

/* Apart, so that look-ups cannot push a lease out. A zeroed struct is empty. */
struct earlier_answers {
	struct latest_blocks dhcp;
	struct latest_blocks dns;
};

/* Keeps the answers among whole pcapng blocks. */
void earlier_answers_add(struct earlier_answers *answers, const uint8_t *blocks, size_t len);

/* Adds a whole pcapng file to an empty buffer, or nothing if no answer was kept. */
void earlier_answers_file(const struct earlier_answers *answers, const struct nic_spec *nic,
			  const struct limits *limits, struct buffer *file);
