/* IP datagrams that come in fragments. The oldest are given up when too many wait. */
#pragma once

#include "core/buffer.h"
#include "core/map.h"
#include "decode/packet.h"
#include "decode/reassembly.h"

#define FRAGMENTS_BYTES_MAX ((size_t)8 * 1024 * 1024)

struct datagram {
	int64_t began;
	bool has_first;
	bool first_passed;   /* for the caller to set */
	uint32_t counted;    /* fragments for never_whole; the caller's too */
	struct packet first; /* its cursors are stale */
	uint8_t protocol;
	uint32_t size; /* 0 until the last has come */
	size_t charged;
	struct reassembly reassembly;
	struct buffer bytes;
};

/* A zeroed struct is empty. */
struct fragments {
	struct map datagrams;
	size_t bytes;
	uint64_t given_up;
	uint64_t
		never_whole; /* the counted fragments of datagrams that were forgotten unfinished */
};

/* The result is valid until the next call. */
struct datagram *fragments_add(struct fragments *fragments, const struct captured *frame,
			       const struct packet *packet);

static inline bool datagram_is_whole(const struct datagram *datagram)
{
	return datagram->size && datagram->bytes.len >= datagram->size;
}

void fragments_forget(struct fragments *fragments, struct datagram *datagram);
void fragments_free(struct fragments *fragments);
