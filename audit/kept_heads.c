#include "audit/kept_heads.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"

struct head_walk {
	kept_head_visitor *visit;
	void *context;
};

static int on_line(void *context, const char *text, size_t len, struct err *e)
{
	const struct head_walk *walk = context;
	scoped_json json_t *kept = json_loadb(text, len, 0, NULL);
	const struct ledger_head head = ledger_head_of(kept);

	(void)e;
	if (head.seq)
		walk->visit(walk->context, &head, json_get_text(kept, "location"));
	return 0;
}

int kept_heads_each(const struct spool *spool, const char *file, kept_head_visitor *visit,
		    void *context, struct err *e)
{
	scoped_free char *path = text_format("%s/%s", spool->path, file);
	scoped_fd int fd = io_open_plain(AT_FDCWD, path);
	uint64_t offset = 0;

	if (fd < 0)
		return errno == ENOENT ? 0 : err_set(e, errno, "cannot read %s", path);
	return ledger_each_line(fd, &offset, on_line, &(struct head_walk){ visit, context }, e);
}

int kept_heads_open(const struct spool *spool)
{
	scoped_free char *path = text_format("%s/" KEPT_HEADS_AUDITED, spool->path);

	mkdir(spool->path, 0755);
	const int fd = spool_make_file(spool, AT_FDCWD, path, O_APPEND);

	if (fd < 0)
		log_line("cannot write %s (%s), so the next audit will not know how far the "
			 "ledgers went",
			 path, strerror(errno));
	return fd;
}

int kept_heads_add(int fd, const struct ledger_head *head, const char *location, struct err *e)
{
	scoped_json json_t *kept = ledger_head_json(head);

	json_merge(kept,
		   json_build("{so ss}", "time", json_time(clock_wall()), "location", location));
	scoped_free char *line = json_line(kept);

	if (io_append_line(fd, line) < 0 || fsync(fd) < 0)
		return err_set(e, errno, "cannot write " KEPT_HEADS_AUDITED);
	return 0;
}
