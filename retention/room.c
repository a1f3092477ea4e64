#include "retention/room.h"

#include <fcntl.h>
#include <sys/statvfs.h>

#include "core/amount.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/disk_room.h"

#define FILES_WANTED_MAX 1000
/* The fewest that a bundle has, with its folders and its receipt, less the note that stays. */
#define FILES_OF_A_BUNDLE 5
/* The logs and folders in which the first removal is noted. */
#define FILES_OF_NOTES 4

static int open_evidence(const struct spool *spool, struct statvfs *disk)
{
	scoped_free char *path = text_format("%s/evidence", spool->path);
	scoped_fd int evidence = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	/* A file system with no limit says that it has no blocks at all. */
	return evidence < 0 || fstatvfs(evidence, disk) < 0 || !disk->f_blocks ? -1
									       : io_take(&evidence);
}

/* A section that cannot be applied starts no run, so it asks for nothing. */
static struct disk_limits limits_of(const struct config *config, const char *guest,
				    const struct statvfs *disk)
{
	scoped_spec struct spec spec;

	spec_init(&spec);
	if (config_apply(config, guest, &spec, ERR_IGNORED) < 0)
		return (struct disk_limits){ 0, MAX_DISK_OFF };
	return (struct disk_limits){ spec_floor(&spec, disk->f_blocks * disk->f_frsize),
				     spec.max_disk };
}

static void want_above(struct room *room, uint64_t floor, const struct statvfs *disk)
{
	const uint64_t margin = amount_min(disk->f_blocks * disk->f_frsize / 20, GIB);
	const uint64_t wanted = amount_minus(amount_min(floor, UINT64_MAX - margin) + margin,
					     disk->f_bavail * disk->f_frsize);

	if (wanted > room->bytes_wanted)
		room->bytes_wanted = wanted;
}

void room_measure(struct room *room, const struct spool *spool, const struct config *config)
{
	struct statvfs disk;
	scoped_fd int evidence = open_evidence(spool, &disk);
	scoped_names struct names guests = { 0 };

	*room = (struct room){ .guests = { sizeof(uint64_t) } };
	if (!config->store.endpoint || !config->retention.make_room || evidence < 0 ||
	    spool_guests(spool, item_area_name(AREA_EVIDENCE), &guests, ERR_IGNORED) < 0)
		return;

	scoped_free uint64_t *used = mem_zeroed(guests.count + 1, sizeof(*used));
	uint64_t total = 0;

	for (size_t i = 0; i < guests.count; i++) {
		scoped_free char *folder =
			text_format("%s/evidence/%s", spool->path, guests.items[i]);

		total += used[i] = disk_usage_of(folder);
	}
	room->files_wanted =
		amount_minus(amount_min(disk.f_files / 10, FILES_WANTED_MAX), disk.f_favail);
	if (room->files_wanted)
		room->files_wanted += FILES_OF_NOTES;
	want_above(room, limits_of(config, "", &disk).min_free, &disk);
	for (size_t i = 0; i < guests.count; i++) {
		const struct disk_limits limits = limits_of(config, guests.items[i], &disk);
		const struct disk_use use = { used[i], disk_pool_at(evidence, &limits, total) };
		const uint64_t share = disk_room_at(evidence, &limits, use).share;
		const uint64_t wanted = amount_minus(used[i], share - share / 10);

		want_above(room, limits.min_free, &disk);
		if (wanted)
			*(uint64_t *)mem_must(map_add_text(&room->guests, guests.items[i], NULL)) =
				wanted;
	}
}

bool room_is_wanted(const struct room *room)
{
	return room->bytes_wanted || room->files_wanted || room->guests.count;
}

const char *room_wanted_of(const struct room *room, const struct item *item)
{
	/* Exports are small, and may be on another disk. */
	if (item->area != AREA_EVIDENCE)
		return NULL;
	if (room->bytes_wanted || room->files_wanted)
		return "the disk is nearly full";
	return map_find_text(&room->guests, item->name) ? "its guest's max_disk is nearly used up"
							: NULL;
}

void room_note_removal(struct room *room, const struct item *item, uint64_t bytes)
{
	uint64_t *of_guest = map_find_text(&room->guests, item->name);

	if (item->area != AREA_EVIDENCE)
		return;
	room->bytes_wanted = amount_minus(room->bytes_wanted, bytes);
	room->files_wanted = amount_minus(room->files_wanted, FILES_OF_A_BUNDLE);
	if (of_guest && *of_guest > bytes)
		*of_guest -= bytes;
	else if (of_guest)
		map_remove(&room->guests, of_guest);
}

void room_free(struct room *room)
{
	map_free(&room->guests);
}

bool room_is_gone(const struct spool *spool, const struct config *config)
{
	struct statvfs disk;
	scoped_fd int evidence = open_evidence(spool, &disk);

	return spool_is_full(spool) ||
	       (evidence >= 0 && amount_minus(disk.f_bavail * disk.f_frsize, DISK_ROOM_MIN) <
					 limits_of(config, "", &disk).min_free);
}
