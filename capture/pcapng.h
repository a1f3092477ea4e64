/* The pcapng blocks that a segment is made of, in this host's byte order. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "capture/protocol.h"
#include "core/cursor.h"

/* What a packet block adds to a frame, at most. */
#define PCAPNG_PACKET_OVERHEAD 52
/* Room for a header or a statistics block. */
#define PCAPNG_META_MAX (SPEC_FILTER_MAX + 512)

struct frame {
	const uint8_t *bytes;
	uint32_t captured;
	uint32_t length;
	int64_t time;
	enum direction direction;
	bool tagged; /* the kernel took this VLAN tag out, and it goes back in */
	uint16_t tag_protocol;
	uint16_t tag;
};

static inline bool frame_has_source(const struct frame *frame, const struct mac *mac)
{
	return frame->captured >= 2 * sizeof(mac->bytes) &&
	       memcmp(frame->bytes + sizeof(mac->bytes), mac->bytes, sizeof(mac->bytes)) == 0;
}

struct segment_statistics {
	int64_t from;
	int64_t until;
	uint64_t written;
	uint64_t ring_drops;
	uint64_t discarded;
};

/* Each writes to out and returns the length. */
size_t pcapng_header(uint8_t *out, const struct nic_spec *nic, const struct limits *limits);
size_t pcapng_packet(uint8_t *out, const struct frame *frame, uint32_t snaplen);
size_t pcapng_statistics(uint8_t *out, const struct segment_statistics *statistics);

/* What pcapng_packet would return. record.bpf.c reckons the same. */
size_t pcapng_packet_size(const struct frame *frame, uint32_t snaplen);

/*
 * Returns the length of the whole, well-formed blocks at the start of data, and adds the packets
 * among them to frames. Safe on any bytes.
 */
size_t pcapng_whole_blocks(const uint8_t *data, size_t len, uint64_t frames[DIRECTIONS]);

struct packet_block {
	struct cursor block;
	struct cursor frame;
	enum direction direction;
};

/* Takes the first of some blocks, which must be as pcapng_packet wrote it. */
struct packet_block pcapng_take_packet(struct cursor *blocks);
