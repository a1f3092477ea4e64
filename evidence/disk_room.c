#include "evidence/disk_room.h"

#include <fts.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "core/amount.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/layout.h"

static uint64_t sum_of(uint64_t a, uint64_t b)
{
	return a > UINT64_MAX - b ? UINT64_MAX : a + b;
}

static uint64_t share_of(uint64_t max_disk, struct disk_use use, uint64_t above_floor)
{
	const uint64_t within_reach = sum_of(use.used, above_floor);
	const uint64_t half = (use.pool > within_reach ? use.pool : within_reach) / 2;
	const uint64_t leaving_some = within_reach / 5 * 4;
	const uint64_t share = amount_min(half, leaving_some);

	if (max_disk != MAX_DISK_AUTO)
		return max_disk;
	return share > MAX_DISK_AUTO_MIN ? share : MAX_DISK_AUTO_MIN;
}

struct disk_room disk_room_at(int fd, const struct disk_limits *limits, struct disk_use use)
{
	struct disk_room room = { UINT64_MAX, UINT64_MAX };
	struct statfs disk;

	if (fstatfs(fd, &disk) == 0 && disk.f_blocks) {
		room.free = disk.f_bavail * (uint64_t)disk.f_frsize;
		room.above_floor = amount_minus(room.free, limits->min_free);
	}
	room.share = share_of(limits->max_disk, use, room.above_floor);
	room.in_share = amount_minus(room.share, use.used);
	return room;
}

uint64_t disk_pool_at(int fd, const struct disk_limits *limits, uint64_t held)
{
	return sum_of(held, disk_room_at(fd, limits, (struct disk_use){ 0 }).above_floor);
}

static bool is_spare(const FTSENT *file)
{
	return text_ends(file->fts_name, BUNDLE_SPARE_SUFFIX) &&
	       text_equal(file->fts_parent->fts_name, "network");
}

uint64_t disk_usage_of(const char *folder)
{
	scoped_free char *top = text_copy(folder);
	FTS *walk =
		fts_open((char *[]){ top, NULL }, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
	uint64_t bytes = 0;

	for (const FTSENT *entry; walk && (entry = fts_read(walk));) {
		if ((entry->fts_info == FTS_F && !is_spare(entry)) || entry->fts_info == FTS_D)
			bytes += (uint64_t)entry->fts_statp->st_blocks * S_BLKSIZE;
	}
	if (walk)
		fts_close(walk);
	return bytes;
}
