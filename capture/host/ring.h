/*
 * The supervisor's side of a packet ring. The ring is allocated before the link exists and only
 * bound when it appears, because allocating takes tens of milliseconds and binding microseconds.
 * The supervisor keeps the socket, so frames wait in the ring while a recorder is restarted.
 */
#pragma once

#include "capture/host/filter.h"
#include "core/err.h"

struct ring_counts {
	uint64_t delivered;
	uint64_t dropped;
};

/* Returns the socket, which receives nothing yet. size is rounded down to whole blocks. */
must_check int ring_create(uint64_t size, struct err *e);

/* Works on a link that is still down. */
must_check int ring_bind(int ring, int link_index, const struct filter *filter, bool promiscuous,
			 struct err *e);

/* The same in two steps, of which any thread may take the second. It spares a ring that is bound.
 */
must_check int ring_prepare(int ring, const struct filter *filter, struct err *e);
bool ring_bind_if_free(int ring, int link_index);

/* Lets no further frame in, until the next bind. */
must_check int ring_mute(int ring, struct err *e);

/* Adds what the kernel has counted since the last call. */
must_check int ring_count(int ring, struct ring_counts *counts, struct err *e);
