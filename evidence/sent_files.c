#include "evidence/sent_files.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/cursor.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/layout.h"

static int add_file(struct bundle *bundle, struct cursor bytes, struct err *e)
{
	scoped_free char *path =
		text_format(BUNDLE_SENT_FOLDER "/%s", digest_of(bytes.at, bytes.left).hex);

	if (json_object_get(bundle->files, path))
		return 0;
	/* A supervisor that was killed here may have left a part of it. */
	if (unlinkat(bundle->dir, path, 0) < 0 && errno != ENOENT)
		return err_set(e, errno, "cannot replace %s", path);
	return bundle_add_file(bundle, path, bytes.at, bytes.left, e);
}

/* An item that is cut short was being written when the gateway died, and is in no line of the log.
 */
static int split(struct bundle *bundle, struct cursor queue, struct err *e)
{
	for (size_t count = 0; queue.left; count++) {
		uint64_t len = 0;

		cursor_copy(&queue, &len, sizeof(len));
		const struct cursor item = cursor_take(&queue, len);

		if (item.bad)
			return 0;
		if (count == SENT_FILES_MAX)
			return err_set(e, 0, BUNDLE_SENT_QUEUE " has more than %d items",
				       SENT_FILES_MAX);
		if (add_file(bundle, item, e) < 0)
			return -1;
	}
	return 0;
}

int sent_files_split(struct bundle *bundle, struct err *e)
{
	scoped_fd int fd = io_open_plain(bundle->dir, BUNDLE_SENT_QUEUE);
	struct stat st;

	if (fd < 0 && errno == ENOENT)
		return 0;
	if (fd < 0 || fstat(fd, &st) < 0)
		return err_set(e, errno, "cannot read " BUNDLE_SENT_QUEUE);
	if (st.st_size) {
		const size_t size = (size_t)st.st_size;
		void *queue = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);

		if (queue == MAP_FAILED)
			return err_set(e, errno, "cannot read " BUNDLE_SENT_QUEUE);
		const int result = split(bundle, cursor_of(queue, size), e);

		munmap(queue, size);
		if (result < 0)
			return -1;
	}
	if (unlinkat(bundle->dir, BUNDLE_SENT_QUEUE, 0) < 0)
		return err_set(e, errno, "cannot remove " BUNDLE_SENT_QUEUE);
	return 0;
}
