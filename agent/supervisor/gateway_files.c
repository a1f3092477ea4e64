#include "agent/supervisor/gateway_files.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/log.h"
#include "evidence/layout.h"
#include "evidence/sent_files.h"

static bool exists(const struct bundle *bundle, const char *path)
{
	return faccessat(bundle->dir, path, F_OK, 0) == 0;
}

/* One that could read a file could also map it, and write anywhere. */
static int open_to_append(const struct bundle *bundle, const char *path)
{
	scoped_fd int fd = bundle_open_file(bundle, path, 0);

	if (fd < 0 || io_trim_to_line(fd) < 0)
		return -1;
	return openat(bundle->dir, path, O_WRONLY | O_APPEND | O_NOFOLLOW | O_CLOEXEC);
}

int gateway_open_log(struct bundle *bundle, bool expected)
{
	const int64_t now = clock_wall();

	if (expected && !exists(bundle, BUNDLE_GATEWAY_LOG))
		BUNDLE_GAP(bundle, GAP_FILE_CHANGED, BUNDLE_GATEWAY_LOG, now, now, 1, UNIT_FILES,
			   false);
	return open_to_append(bundle, BUNDLE_GATEWAY_LOG);
}

int gateway_open_keys(struct bundle *bundle)
{
	return open_to_append(bundle, BUNDLE_TLS_KEYS);
}

/* After a failure the queue stays, and is sealed as it is. */
static bool split_queue(struct bundle *bundle)
{
	const int64_t now = clock_wall();
	struct err e;

	if (sent_files_split(bundle, &e) == 0)
		return true;
	log_error(&e);
	BUNDLE_GAP(bundle, GAP_GATEWAY_LOG, BUNDLE_SENT_QUEUE, now, now, 1, UNIT_FILES, false);
	return false;
}

int gateway_open_queue(struct bundle *bundle)
{
	if (split_queue(bundle))
		return open_to_append(bundle, BUNDLE_SENT_QUEUE);
	errno = EIO;
	return -1;
}

void gateway_finish_files(struct bundle *bundle)
{
	const bool has_keys = exists(bundle, BUNDLE_TLS_KEYS);
	scoped_fd int keys = has_keys ? gateway_open_keys(bundle) : -1;

	if (has_keys && keys < 0)
		log_line("cannot tidy the end of " BUNDLE_TLS_KEYS ": %s", strerror(errno));
	split_queue(bundle);
}
