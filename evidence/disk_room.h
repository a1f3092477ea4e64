/*
 * How much more a guest may write: the disk keeps a floor free, and each guest has a share of it.
 *
 * The default share is half of the pool, which is what all guests hold and what is free above the
 * floor. That does not shrink when another guest floods. Two floods would then fill the disk, so a
 * guest also stops once it holds four times what is left. The largest is thus always the first to
 * stop, and one that holds little finds room however many others flood.
 */
#pragma once

#include <stdint.h>

#include "core/units.h"

#define MAX_DISK_AUTO 0
#define MAX_DISK_OFF UINT64_MAX
/* With less than this left, it is the disk that is full, and not the guest that is greedy. */
#define MAX_DISK_AUTO_MIN (8 * MIB)

/* Less room than this is no reason to begin: the network would open for nothing. */
#define DISK_ROOM_MIN (512 * KIB)

struct disk_limits {
	uint64_t min_free;
	uint64_t max_disk;
};

/* Each in bytes, and UINT64_MAX where nothing limits it. */
struct disk_room {
	uint64_t free;
	uint64_t above_floor;
	uint64_t share;
	uint64_t in_share;
};

struct disk_use {
	uint64_t used; /* by the guest */
	uint64_t pool; /* or a lower bound of it, which may be 0 */
};

/* On the disk that holds fd. A disk that does not say has room. */
struct disk_room disk_room_at(int fd, const struct disk_limits *limits, struct disk_use use);

/* The pool, when the guests hold so much. */
uint64_t disk_pool_at(int fd, const struct disk_limits *limits, uint64_t held);

static inline uint64_t disk_room_left(const struct disk_room *room)
{
	return room->above_floor < room->in_share ? room->above_floor : room->in_share;
}

/*
 * The space that a folder takes, with all below it. What cannot be read counts as nothing. So does
 * a run's spare file, which only holds a part of the guest's share ready.
 */
uint64_t disk_usage_of(const char *folder);
