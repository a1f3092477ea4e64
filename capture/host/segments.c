#include "capture/host/segments.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/layout.h"

/* It reads and hashes the whole file, on a disk that may be busy. */
#define SALVAGE_TIMEOUT MINUTE
#define SALVAGE_TIME_PER_MIB (10 * SECOND)

char *segments_path(const char *series, uint32_t number)
{
	return text_format("network/%s.%04u" BUNDLE_SEGMENT_SUFFIX, series, number);
}

char *segments_spare_path(const char *series)
{
	return text_format("network/%s" BUNDLE_SPARE_SUFFIX, series);
}

void segments_remove_spare(const struct bundle *bundle, const char *series)
{
	scoped_free char *spare = segments_spare_path(series);

	unlinkat(bundle->dir, spare, 0);
}

int segments_take_spare(const struct bundle *bundle, const char *series, uint32_t number)
{
	scoped_free char *spare = segments_spare_path(series);
	scoped_free char *segment = segments_path(series, number);

	return renameat(bundle->dir, spare, bundle->dir, segment);
}

int segments_move_spare(const struct bundle *from, const struct bundle *to, const char *series,
			struct err *e)
{
	scoped_free char *spare = segments_spare_path(series);

	if (faccessat(from->dir, spare, F_OK, 0) < 0 && errno == ENOENT)
		return 0;
	scoped_fd int folder = spool_make_dir(to->spool, to->dir, "network");

	if (folder < 0 || renameat(from->dir, spare, to->dir, spare) < 0)
		return err_set(e, errno, "cannot move %s into %s", spare, to->path);
	return 0;
}

bool segments_finish(struct bundle *bundle, const char *path, const struct file_summary *summary)
{
	if (!summary->bytes) {
		unlinkat(bundle->dir, path, 0);
		return false;
	}
	json_merge(bundle_finish_file(bundle, path, &summary->digest, summary->bytes),
		   json_build("{so so}", "from_guest", json_count(summary->frames[FROM_GUEST]),
			      "to_guest", json_count(summary->frames[TO_GUEST])));
	bundle->changed = true;
	return true;
}

static bool on_summary(void *owner, const char *data, size_t len)
{
	struct salvage *s = owner;

	if (len != sizeof(s->summary))
		return false;
	memcpy(&s->summary, data, len);
	s->answered =
		!s->summary.digest.hex[DIGEST_HEX_LEN] && digest_is_hex(s->summary.digest.hex);
	return s->answered;
}

void segments_salvage(struct salvage *s, const struct bundle *bundle, const char *path,
		      const struct loop *loop)
{
	static const struct child_kind kind = { SALVAGE_VERB, "the salvage", 1, on_summary };
	scoped_fd int fd = bundle_open_file(bundle, path, 0);
	struct stat st;
	struct err e;

	*s = (struct salvage){ 0 };
	if (fd < 0 || fstat(fd, &st) < 0) {
		err_set(&s->child.end, errno, "cannot open it");
		return;
	}
	const struct child_launch launch = {
		&kind, s, json_get_text(bundle->manifest, "name"),
		&fd,   1, SALVAGE_TIMEOUT + st.st_size / (off_t)MIB * SALVAGE_TIME_PER_MIB
	};

	if (loop ? child_start(&s->child, loop, &launch, &e) : child_run(&s->child, &launch, &e))
		s->child.end = e;
}

int segments_salvaged(const struct salvage *s, const struct bundle *bundle, const char *path,
		      struct err *e)
{
	return s->answered ? 0
			   : err_set(e, 0, "cannot salvage %s/%s: %s", bundle->path, path,
				     s->child.end.text);
}

void segments_count(const struct bundle *bundle, const char *series, uint64_t frames[DIRECTIONS])
{
	scoped_free char *prefix = text_format("network/%s.", series);

	frames[FROM_GUEST] = frames[TO_GUEST] = 0;
	json_each_member(bundle->files, path, entry) {
		if (!text_starts(path, prefix))
			continue;
		/* The series of tap0.5 also starts with that of tap0. */
		const char *number = path + strlen(prefix);

		if (text_equal(number + strspn(number, "0123456789"), BUNDLE_SEGMENT_SUFFIX)) {
			frames[FROM_GUEST] += json_get_count(entry, "from_guest");
			frames[TO_GUEST] += json_get_count(entry, "to_guest");
		}
	}
}
