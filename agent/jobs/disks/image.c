#include "agent/jobs/disks/image.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <unistd.h>

#include "agent/host/facts.h"
#include "agent/jobs/slot/tool.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"

#define NOTE_MAX (64 * KIB)
#define NOTE_LIFETIME DAY
/* A change so soon after the last one can leave a file's times as they were. */
#define TIME_RESOLUTION (2 * SECOND)
#define CONVERT_TIMEOUT HOUR
#define RAW_COPY "image.raw"

static char *notes_folder(const struct slot *slot)
{
	return text_format("%s/" SPOOL_JOBS "/images", slot->spool->path);
}

/* What its note must hold for an image to count as checked. */
static json_t *describe(const char *identity, const char *sha256)
{
	return json_build("{so so ss}", "boot", facts_boot(), "identity", json_text(identity),
			  "sha256", sha256);
}

static bool recall(const struct slot *slot, const char *path, const json_t *wanted,
		   struct image *image)
{
	scoped_free char *folder = notes_folder(slot);
	scoped_free char *file = io_absolute(folder, digest_of(path, strlen(path)).hex);
	scoped_json json_t *note = json_read_at(AT_FDCWD, file, NOTE_MAX);

	TEXT_PUT(image->format, "%s", json_get_text(note, "format"));
	image->size = json_get_count(note, "size");
	return json_equal(json_object_get(note, "checked"), wanted) &&
	       clock_steady() - (int64_t)json_get_count(note, "at") < NOTE_LIFETIME;
}

/* Without the note, the next job only reads the image again. */
static void remember(const struct slot *slot, const char *path, json_t *checked,
		     const struct image *image)
{
	scoped_free char *folder = notes_folder(slot);
	scoped_fd int dir = io_make_dir(AT_FDCWD, folder, 0700);
	scoped_json json_t *note =
		json_build("{sO sI ss so}", "checked", checked, "at", (json_int_t)clock_steady(),
			   "format", image->format, "size", json_count(image->size));
	scoped_free char *text = json_line(note);

	if (dir < 0 || flock(dir, LOCK_EX) < 0 ||
	    io_replace(dir, digest_of(path, strlen(path)).hex, text, 0600, false) < 0)
		log_line("cannot write in %s: %s", folder, strerror(errno));
}

static int compare_hash(int fd, const char *path, const char *sha256, struct err *e)
{
	struct digest found;
	uint64_t size;

	if (fd < 0 || digest_of_file(fd, &found, &size) < 0)
		return err_set(e, errno, "cannot read the image %s", path);
	if (!text_equal(found.hex, sha256))
		return err_set(e, 0,
			       "the image %s is not the one in image_sha256; its SHA-256 is %s",
			       path, found.hex);
	return 0;
}

/* Returns 1 if the image is all in its one file, else 0, or -1. */
static int read_format(struct image *image, const struct slot *slot, const char *path,
		       struct err *e)
{
	scoped_free char *text = NULL;

	if (tool_run(slot, ARGV("qemu-img", "info", "--output=json", "--force-share", path),
		     TOOL_TIMEOUT, &text, e) < 0)
		return -1;
	scoped_json json_t *info = json_loads(text, 0, NULL);
	const json_t *own = json_object_get(json_object_get(info, "format-specific"), "data");

	TEXT_PUT(image->format, "%s", json_get_text(info, "format"));
	image->size = json_get_count(info, "virtual-size");
	return (text_equal(image->format, "raw") || text_equal(image->format, "qcow2")) &&
	       !json_object_get(info, "backing-filename") && !json_object_get(own, "data-file");
}

static char *identity_of(const struct stat *st)
{
	return text_format("%ju %ju %jd %" PRId64 " %" PRId64, (uintmax_t)st->st_dev,
			   (uintmax_t)st->st_ino, (intmax_t)st->st_size, clock_of(st->st_mtim),
			   clock_of(st->st_ctim));
}

int image_open(struct image *image, const struct slot *slot, const char *path, const char *sha256,
	       struct err *e)
{
	const int64_t began = clock_wall();

	image->fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	if (image->fd < 0 || fstat(image->fd, &image->as_checked) < 0)
		return err_set(e, errno, "cannot read the image %s", path);
	if (!S_ISREG(image->as_checked.st_mode))
		return err_set(e, 0, "the image %s is not a plain file", path);
	scoped_free char *identity = identity_of(&image->as_checked);
	scoped_json json_t *checked = describe(identity, sha256);

	if (recall(slot, path, checked, image))
		return 0;
	const int is_whole = compare_hash(image->fd, path, sha256, e) < 0
				     ? -1
				     : read_format(image, slot, path, e);

	if (is_whole == 0)
		return err_set(
			e, 0,
			"the image %s must be raw or qcow2, with no backing or data file, for its "
			"hash to cover it; use 'qemu-img convert'",
			path);
	if (is_whole < 0 || image_check_unchanged(image, path, e) < 0)
		return -1;
	if (began - clock_of(image->as_checked.st_ctim) > TIME_RESOLUTION)
		remember(slot, path, checked, image);
	return 0;
}

/* Not by its ctime, since libvirt changes its owner. */
int image_check_unchanged(const struct image *image, const char *path, struct err *e)
{
	const struct stat *then = &image->as_checked;
	struct stat now;

	if (stat(path, &now) < 0 || now.st_dev != then->st_dev || now.st_ino != then->st_ino ||
	    now.st_size != then->st_size || clock_of(now.st_mtim) != clock_of(then->st_mtim))
		return err_set(e, 0, "the image %s was changed during the job", path);
	return 0;
}

int image_make_overlay(const struct image *image, const struct slot *slot, const char *path,
		       struct err *e)
{
	scoped_free char *overlay = slot_path(slot, SLOT_OVERLAY);
	scoped_free char *size = text_format("%" PRIu64, image->size);
	/* First, so that it has our mode and not qemu-img's. */
	scoped_fd int fd = slot_make_file(slot, SLOT_OVERLAY, e);

	if (fd < 0)
		return -1;
	return tool_run(slot,
			ARGV("qemu-img", "create", "-q", "-f", "qcow2", "-u", "-F", image->format,
			     "-b", path, overlay, size),
			TOOL_TIMEOUT, NULL, e);
}

/* A qcow2 file holds its snapshots too, and differs after each rollback. */
static int open_raw_copy(const struct slot *slot, const char *path, const char *format,
			 struct err *e)
{
	scoped_free char *copy = slot_path(slot, RAW_COPY);
	scoped_fd int fd = slot_make_file(slot, RAW_COPY, e);

	if (fd < 0 ||
	    tool_run(slot, ARGV("qemu-img", "convert", "-f", format, "-O", "raw", path, copy),
		     CONVERT_TIMEOUT, NULL, e) < 0)
		return -1;
	unlink(copy);
	return io_take(&fd);
}

int image_check_volume(const struct slot *slot, const char *path, const char *identity,
		       const char *sha256, struct err *e)
{
	scoped_json json_t *checked = describe(identity, sha256);
	struct image image = { .fd = -1 };

	if (recall(slot, path, checked, &image))
		return 0;
	if (read_format(&image, slot, path, e) < 0)
		return -1;
	const bool is_plain = path[0] == '/' && text_equal(image.format, "raw");
	scoped_fd int fd = is_plain ? open(path, O_RDONLY | O_CLOEXEC)
				    : open_raw_copy(slot, path, image.format, e);

	if ((fd < 0 && !is_plain) || compare_hash(fd, path, sha256, e) < 0)
		return -1;
	remember(slot, path, checked, &image);
	return 0;
}
