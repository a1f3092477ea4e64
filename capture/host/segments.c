#include "capture/host/segments.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "core/json.h"
#include "core/mem.h"
#include "core/process/child.h"
#include "core/text.h"
#include "evidence/layout.h"

char *segments_path(const char *series, uint32_t number)
{
	return text_format("network/%s.%04u" BUNDLE_SEGMENT_SUFFIX, series, number);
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

int segments_salvage(const struct bundle *bundle, const char *path, struct file_summary *summary,
		     struct err *e)
{
	scoped_fd int fd = bundle_open_file(bundle, path, 0);

	if (fd < 0)
		return err_set(e, errno, "cannot open %s/%s", bundle->path, path);
	if (role_salvage(fd, json_get_text(bundle->manifest, "name"), summary, e) < 0)
		return err_wrap(e, "cannot salvage %s/%s", bundle->path, path);
	return 0;
}

void segments_count(const struct bundle *bundle, const char *series, uint64_t frames[DIRECTIONS])
{
	scoped_free char *prefix = text_format("network/%s.", series);
	const char *path;
	const json_t *entry;

	frames[FROM_GUEST] = frames[TO_GUEST] = 0;
	json_object_foreach(bundle->files, path, entry) {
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
