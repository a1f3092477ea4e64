/* A glance at the ledger's end. Only audit reads all of it. */
#include "evidence/ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>

#include "agent/doctor/doctor.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/ledger_pending.h"
#include "evidence/stamp.h"
#include "upload/timestamp.h"

static void check_stamp(struct doctor *d)
{
	const struct timestamp_settings *settings = &d->config->timestamp;
	struct err e;
	scoped_stamp_trust X509_STORE *trust = stamp_trust_load(settings->ca_file, &e);

	if (!trust)
		doctor_say(d, LEVEL_PROBLEM, "timestamp", "mend ca_file in [timestamp]", "%s",
			   e.text);
	else if (settings->url && timestamp_is_due(d->spool))
		doctor_say(d, LEVEL_NOTE, "timestamp",
			   "run 'tapwitness upload', which says what is wrong",
			   "the ledger's last line has no time stamp yet");
	else if (settings->url)
		doctor_say(d, LEVEL_OK, "timestamp", NULL, "no line waits for %s",
			   settings->origin);
}

void doctor_check_ledger(struct doctor *d)
{
	const struct ledger_head saved = ledger_saved_head(d->spool);
	scoped_free char *path = ledger_path(d->spool, LEDGER_FILE);
	scoped_free struct ledger_entry *entries = NULL;
	size_t pending;
	struct err e;

	if (d->config->timestamp.ca_file)
		check_stamp(d);
	if (ledger_pending_list(d->spool, SIZE_MAX, &entries, &pending, &e) < 0) {
		doctor_say(d, LEVEL_UNKNOWN, "ledger", "run this as root", "%s", e.text);
		return;
	}
	scoped_fd int fd = io_open_plain(AT_FDCWD, path);
	const bool is_unreadable = fd < 0 && errno != ENOENT;
	const struct ledger_head last = ledger_last_line(fd);

	if (is_unreadable || last.seq < saved.seq)
		doctor_say(d, LEVEL_PROBLEM, "ledger", "see 'tapwitness audit'",
			   "%s cannot be read, or has lost its end", path);
	else if (pending)
		doctor_say(d, LEVEL_NOTE, "ledger", "run 'tapwitness index'",
			   "the ledger has yet to get %zu line%s", pending, text_plural(pending));
	else if (last.seq)
		doctor_say(d, LEVEL_OK, "ledger", NULL, "it ends at line %" PRIu64, last.seq);
}
