/*
 * Recording in line: what the kernel's program, the supervisor and the recorder share.
 *
 * A frame passes only once capture/inline/record.bpf.c has copied it into a NIC's ring. The program
 * takes it only within a limit, which the recorder raises as far as it has set disk space aside,
 * and the recorder gives a place in the ring back only once its frame is written. Each NIC has a
 * ring and a struct inline_state, both held by the supervisor and the recorder alike, so they
 * outlive either.
 */
#pragma once

#include <stdint.h>

enum direction {
	FROM_GUEST,
	TO_GUEST,
	DIRECTIONS,
};

/* The largest frame that Wireshark and libpcap accept. */
#define PCAPNG_FRAME_MAX 262144
/* What a packet block adds to a frame, besides padding to a multiple of four. */
#define PCAPNG_PACKET_BLOCK_MIN 44
#define VLAN_TAG_SIZE 4

#define INLINE_FILTER_MAX 4096

/* Fixed when the program is loaded. */
struct inline_settings {
	uint32_t snaplen;
	uint32_t filter_len;        /* 0 to keep every frame */
	uint32_t recorded_priority; /* is given to a recorded frame from the guest */
	int32_t hold_verdict;       /* for a frame from the guest that cannot be recorded */
};

/* All counts are for the whole run. Bytes are those that the frames take in a segment. */
struct inline_state {
	/* Written by the program. */
	uint64_t admitted_bytes;
	uint64_t recorded[DIRECTIONS];
	uint64_t held[DIRECTIONS];
	uint64_t filtered[DIRECTIONS];
	uint64_t segments; /* the most that the offload frames to the guest can be split into */
	uint32_t refused_bytes; /* of the last frame that found no room; the recorder clears it */

	/*
	 * The program adds to admitted_bytes before it reads the next two. So whoever sets one and
	 * then reads admitted_bytes knows of every frame that can still pass.
	 */
	uint64_t limit;      /* of admitted_bytes */
	uint32_t closed;     /* for good: nothing more passes or is counted */
	uint32_t wake_shift; /* the recorder is woken for every 2^wake_shift bytes */
	uint32_t link;       /* the tap's index, or 0 */
};

struct inline_record {
	int64_t time; /* by CLOCK_TAI, the only wall clock that a program can read */
	uint32_t length;
	uint32_t captured;
	uint16_t tag_protocol; /* in network order; 0 unless the kernel took a VLAN tag out */
	uint16_t tag;
	uint32_t direction;
	uint8_t bytes[];
};
