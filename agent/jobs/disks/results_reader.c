#include "agent/jobs/disks/results_reader.h"

#include <errno.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/stat.h>

#include "agent/jobs/disks/libarchive.h"
#include "core/amount.h"
#include "core/io.h"
#include "core/mem.h"
#include "core/process/child.h"
#include "core/process/message.h"
#include "core/text.h"
#include "core/units.h"

#define DISK CHILD_FIRST_FD
#define CONTENTS (CHILD_FIRST_FD + 1)
#define PIECE_SIZE (256 * KIB)
#define RESULTS_FOLDER "results/"

static const struct libarchive *lib;

struct reader {
	struct archive *tar;
	uint64_t room; /* a sparse member can be larger than the disk */
	uint64_t files;
	uint64_t left_out;
	bool unheard;
};

static void say(struct reader *r, enum results_message_kind kind, uint64_t number, const char *path)
{
	struct results_message message = { kind, number };

	TEXT_PUT(message.path, "%s", path + amount_minus(strlen(path), sizeof(message.path) - 1));
	r->unheard |= message_send(CHILD_CHANNEL, &message, sizeof(message), -1) < 0;
}

/* These return false if the tar cannot be read any further. */
static bool copy_file(struct reader *r, const char *path)
{
	static char piece[PIECE_SIZE];
	uint64_t size = 0;
	la_ssize_t len;

	while ((len = lib->read_data(r->tar, piece, sizeof(piece))) > 0) {
		size += (uint64_t)len;
		if (size > r->room || io_write(CONTENTS, piece, (size_t)len) < 0)
			return false;
	}
	if (len < 0)
		return false;
	r->room -= size;
	r->files++;
	say(r, RESULTS_FILE, size, path);
	return true;
}

static bool read_status(struct reader *r)
{
	char text[32] = "";
	uint64_t status = RESULTS_TIMED_OUT;

	if (lib->read_data(r->tar, text, sizeof(text) - 1) <= 0)
		return false;
	const char *word = text_trim(text);

	if (!text_equal(word, "timeout") &&
	    units_number(word, 0, UINT8_MAX, &status, ERR_IGNORED) < 0)
		return false;
	say(r, RESULTS_STATUS, status, "");
	return true;
}

static bool read_member(struct reader *r, struct archive_entry *entry)
{
	const char *path = lib->entry_pathname(entry) ? lib->entry_pathname(entry) : "";
	const bool is_plain = lib->entry_filetype(entry) == AE_IFREG && !lib->entry_hardlink(entry);

	path += text_starts(path, "./") ? strlen("./") : 0;
	if (is_plain && text_equal(path, "status"))
		return read_status(r);
	if (is_plain && text_starts(path, RESULTS_FOLDER) && r->files < RESULTS_FILES_MAX)
		return copy_file(r, path + strlen(RESULTS_FOLDER));
	if (text_equal(path, "started"))
		say(r, RESULTS_STARTED, 0, "");
	else
		r->left_out += lib->entry_filetype(entry) != AE_IFDIR;
	return true;
}

static int serve(struct err *e)
{
	struct reader r = { mem_must(lib->read_new()) };
	struct archive_entry *entry;
	struct stat contents;
	int result = ARCHIVE_FATAL;

	if (fstat(CONTENTS, &contents) < 0)
		return err_set(e, errno, "cannot write the results");
	r.room = (uint64_t)contents.st_size;
	if (lib->read_support_format_tar(r.tar) == ARCHIVE_OK &&
	    lib->read_open_fd(r.tar, DISK, PIECE_SIZE) == ARCHIVE_OK) {
		/* A warning is for a name that is not text in this locale. */
		do
			result = lib->read_next_header(r.tar, &entry);
		while ((result == ARCHIVE_OK || result == ARCHIVE_WARN) && read_member(&r, entry));
	}
	say(&r, RESULTS_LEFT_OUT, r.left_out, "");
	if (result != ARCHIVE_EOF)
		say(&r, RESULTS_DAMAGED, 0, "");
	return r.unheard ? err_set(e, 0, "cannot send the results") : 0;
}

static int prepare(struct err *e)
{
	lib = libarchive_load(e);
	return lib ? 0 : -1;
}

static const int calls[] = { SCMP_SYS(read), SCMP_SYS(lseek), SCMP_SYS(sendmsg),
			     SCMP_SYS(getrandom), CONFINE_END };

const struct confined_program results_program = { RESULTS_VERB, "tapwitness-tar",
						  SIGKILL,      prepare,
						  calls,        serve };
