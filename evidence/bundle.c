#include "evidence/bundle.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/layout.h"

#define JOURNAL_RESERVE (64 * KIB)
#define EVENTS_RESERVE (32 * KIB)

static char *journal_name(const struct bundle *bundle)
{
	return text_format("%s" SPOOL_JOURNAL_SUFFIX, bundle->id.text);
}

static int open_spare(const struct bundle *bundle, const char *spare)
{
	const int fd =
		openat(bundle->run_dir, spare, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

	/* Where this is not supported, or there is no room, the write itself will tell. */
	if (fd >= 0)
		fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, JOURNAL_RESERVE);
	return fd;
}

/* The journal and a spare take turns and never give space back, so a full disk changes nothing. */
static int write_journal(const struct bundle *bundle, const char *name, const char *text)
{
	scoped_free char *spare = text_format(".%s.new", name);
	scoped_fd int fd = open_spare(bundle, spare);
	struct stat st;

	if (fd < 0 || fstat(fd, &st) < 0)
		return -1;
	scoped_free char *padded = text_format("%-*s", (int)st.st_size, text);

	if (io_write(fd, padded, strlen(padded)) < 0 || fsync(fd) < 0)
		return -1;
	if (renameat2(bundle->run_dir, spare, bundle->run_dir, name, RENAME_EXCHANGE) < 0 &&
	    renameat(bundle->run_dir, spare, bundle->run_dir, name) < 0)
		return -1;
	io_close(&fd);
	fd = open_spare(bundle, spare);
	return fsync(bundle->run_dir);
}

int bundle_checkpoint(struct bundle *bundle, struct err *e)
{
	scoped_json json_t *journal =
		json_build("{sO sO sI}", "manifest", bundle->manifest, "files", bundle->files,
			   "alive", (json_int_t)clock_wall());
	scoped_free char *name = journal_name(bundle);

	json_put(journal, "on_sealed", json_text(bundle->on_sealed));
	scoped_free char *text = json_line(journal);

	if (write_journal(bundle, name, text) < 0)
		return err_set(e, errno, "cannot write the journal of %s", bundle->path);
	bundle->changed = false;
	return 0;
}

void bundle_forget_journal(const struct bundle *bundle)
{
	scoped_free char *name = journal_name(bundle);
	scoped_free char *draft = text_format(".%s.new", name);

	unlinkat(bundle->run_dir, draft, 0);
	unlinkat(bundle->run_dir, name, 0);
}

void bundle_retire_journal(const struct bundle *bundle)
{
	scoped_free char *name = journal_name(bundle);
	scoped_free char *sealed = text_format("%s" SPOOL_SEALED_SUFFIX, bundle->id.text);

	if (renameat(bundle->run_dir, name, bundle->run_dir, sealed) < 0)
		log_line("cannot rename the journal of %s: %s", bundle->path, strerror(errno));
	bundle_forget_journal(bundle);
}

int bundle_open_file(const struct bundle *bundle, const char *path, int flags)
{
	const char *slash = strchr(path, '/');

	if (!slash)
		return spool_make_file(bundle->spool, bundle->dir, path, flags);
	scoped_free char *folder = text_format("%.*s", (int)(slash - path), path);
	scoped_fd int dir = spool_make_dir(bundle->spool, bundle->dir, folder);

	return dir < 0 ? -1 : spool_make_file(bundle->spool, dir, slash + 1, flags);
}

static int open_events(struct bundle *bundle, struct err *e)
{
	scoped_fd int fd = bundle_open_file(bundle, BUNDLE_EVENTS, 0);

	if (fd < 0 || io_trim_to_line(fd) < 0 || sink_open(&bundle->events, io_take(&fd)) < 0)
		return err_set(e, errno, "cannot open %s/" BUNDLE_EVENTS, bundle->path);
	return 0;
}

/* The events that explain a full disk are written when it is full, so space is kept ahead. */
static void reserve_events(struct bundle *bundle)
{
	const uint64_t size = bundle->events.size;

	if (bundle->events_reserved < size + EVENTS_RESERVE / 2 &&
	    fallocate(bundle->events.fd, FALLOC_FL_KEEP_SIZE, (off_t)size, EVENTS_RESERVE) == 0)
		bundle->events_reserved = size + EVENTS_RESERVE;
}

static int make_folder(struct bundle *bundle, const char *name, struct err *e)
{
	scoped_free char *path = text_format("%s/evidence", bundle->spool->path);
	scoped_fd int evidence = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	scoped_fd int guest = -1;
	bool made = false;

	/* cleanup removes a guest's folder once it is empty, which may be just now. */
	for (int tries = 0; evidence >= 0 && !made && tries < 3; tries++) {
		io_close(&guest);
		guest = spool_make_dir(bundle->spool, evidence, name);
		made = guest >= 0 && mkdirat(guest, bundle->id.text, 0700) == 0;
	}
	if (!made)
		return err_set(e, errno, "cannot create %s", bundle->path);
	bundle->dir = spool_make_dir(bundle->spool, guest, bundle->id.text);
	if (bundle->dir < 0 || fsync(guest) < 0 || fsync(evidence) < 0)
		return err_set(e, errno, "cannot create %s", bundle->path);
	return 0;
}

struct sealer bundle_sealer(const struct bundle *bundle)
{
	return (struct sealer){ bundle->spool, bundle->dir, bundle->path, bundle->files, true };
}

int bundle_reserve_seal(const struct bundle *bundle, size_t extra, struct err *e)
{
	const struct sealer sealer = bundle_sealer(bundle);

	return sealer_reserve(&sealer, extra, e);
}

int bundle_create(struct bundle *bundle, const struct spool *spool, const char *name, int run_dir,
		  const json_t *facts, const char *on_sealed, struct err *e)
{
	*bundle = (struct bundle){
		.spool = spool, .run_dir = run_dir, .dir = -1, .started = clock_wall()
	};
	if (spool_new_id(&bundle->id, e) < 0)
		return -1;
	bundle->path = spool_bundle_path(spool, name, bundle->id.text);
	bundle->on_sealed = on_sealed ? text_copy(on_sealed) : NULL;
	bundle->files = json_build("{}");
	bundle->manifest =
		json_build("{si ss ss so sn sn sn s[] s[]}", "format", BUNDLE_FORMAT, "name", name,
			   "run", bundle->id.text, "started", json_time(bundle->started), "ended",
			   "end_reason", "completeness", "gaps", "attachments");
	json_merge(bundle->manifest, json_deep_copy(facts));
	if (bundle_checkpoint(bundle, e) < 0 || make_folder(bundle, name, e) < 0 ||
	    bundle_reserve_seal(bundle, 0, e) < 0 || open_events(bundle, e) < 0) {
		bundle_discard(bundle);
		return -1;
	}
	reserve_events(bundle);
	return 0;
}

static int read_journal(struct bundle *bundle, const char *name, int64_t *last_alive, struct err *e)
{
	scoped_json json_t *journal = spool_read_journal(bundle->spool, name, bundle->id.text);

	if (!journal)
		return err_set(e, errno, "cannot read the journal of %s", bundle->path);
	bundle->manifest = json_incref(json_object_get(journal, "manifest"));
	bundle->files = json_incref(json_object_get(journal, "files"));
	bundle->on_sealed = text_copy(json_get_text(journal, "on_sealed"));
	*last_alive = (int64_t)json_get_count(journal, "alive");
	if (!json_is_object(bundle->files) ||
	    !json_is_array(json_object_get(bundle->manifest, "gaps")))
		return err_set(e, EBADMSG, "cannot read the journal of %s", bundle->path);
	return 0;
}

int bundle_reopen(struct bundle *bundle, const struct spool *spool, const char *name, int run_dir,
		  const char *id, int64_t *last_alive, struct err *e)
{
	*bundle = (struct bundle){ .spool = spool,
				   .run_dir = run_dir,
				   .path = spool_bundle_path(spool, name, id) };
	TEXT_PUT(bundle->id.text, "%s", id);
	bundle->dir = io_open_dir(AT_FDCWD, bundle->path);
	if (bundle->dir < 0 && errno != ENOENT)
		return err_set(e, errno, "cannot open %s", bundle->path);
	if (bundle->dir < 0) {
		bundle_forget_journal(bundle);
		return 0;
	}
	if (faccessat(bundle->dir, BUNDLE_SIGNATURE, F_OK, 0) == 0) {
		bundle_retire_journal(bundle);
		return 0;
	}
	return read_journal(bundle, name, last_alive, e) < 0 || open_events(bundle, e) < 0 ? -1 : 1;
}

void bundle_close(struct bundle *bundle)
{
	if (!bundle->path)
		return;
	sink_abandon(&bundle->events);
	io_close(&bundle->dir);
	json_decref(bundle->manifest);
	json_decref(bundle->files);
	free(bundle->on_sealed);
	free(bundle->path);
	*bundle = (struct bundle){ 0 };
}

void bundle_discard(struct bundle *bundle)
{
	scoped_names struct names paths = { 0 };

	if (!bundle->path)
		return;
	/* The second round finds the folders that the first one emptied. */
	for (int round = 0; round < 2 && bundle->dir >= 0; round++) {
		names_free(&paths);
		if (layout_walk(bundle->dir, &paths, ERR_IGNORED) < 0)
			break;
		for (size_t i = 0; i < paths.count; i++)
			unlinkat(bundle->dir, paths.items[i], round ? AT_REMOVEDIR : 0);
	}
	if (bundle->dir < 0 || rmdir(bundle->path) == 0)
		bundle_forget_journal(bundle);
	scoped_free char *guest = io_parent(bundle->path);

	rmdir(guest);
	bundle_close(bundle);
}

bool bundle_event(struct bundle *bundle, const char *event, json_t *details)
{
	const int64_t now = clock_wall();
	scoped_json json_t *entry = json_build("{so ss}", "time", json_time(now), "event", event);

	if (details)
		json_merge(entry, details);
	scoped_free char *line = json_line(entry);

	if (sink_is_open(&bundle->events) && bundle->events.size < BUNDLE_EVENTS_MAX &&
	    sink_append(&bundle->events, line, strlen(line)) == 0) {
		reserve_events(bundle);
		return true;
	}
	BUNDLE_GAP(bundle, GAP_EVENTS_LOST, BUNDLE_EVENTS, now - SECOND, now, 1, UNIT_EVENTS,
		   false);
	return false;
}

void bundle_gap(struct bundle *bundle, const struct gap *gap)
{
	gaps_add(json_object_get(bundle->manifest, "gaps"), gap);
	bundle->changed = true;
}

json_t *bundle_finish_file(struct bundle *bundle, const char *path, const struct digest *digest,
			   uint64_t size)
{
	json_t *entry = json_build("{ss so}", "sha256", digest->hex, "bytes", json_count(size));

	json_put(bundle->files, path, entry);
	return entry;
}

int bundle_add_file(struct bundle *bundle, const char *path, const void *data, size_t len,
		    struct err *e)
{
	scoped_fd int fd = bundle_open_file(bundle, path, O_EXCL);

	if (fd < 0)
		return err_set(e, errno, "cannot add %s to the bundle", path);
	if (io_write(fd, data, len) < 0 || fsync(fd) < 0) {
		err_set(e, errno, "cannot write %s", path);
		unlinkat(bundle->dir, path, 0);
		return -1;
	}
	const struct digest digest = digest_of(data, len);

	bundle_finish_file(bundle, path, &digest, len);
	bundle->changed = true;
	return 0;
}

static size_t count_of_kind(const json_t *attachments, const char *kind)
{
	size_t count = 0;

	json_each_item(attachments, i, attachment)
		count += text_equal(json_get_text(attachment, "kind"), kind);
	return count;
}

json_t *attachment_entry(const struct attachment *attachment, const char *kind)
{
	json_t *entry = json_build("{ss+ so so ss*}", "file", BUNDLE_ATTACHMENTS "/",
				   attachment->name, "bytes", json_count(attachment->len), "time",
				   json_time(clock_wall()), "kind", *kind ? kind : NULL);

	if (attachment->source)
		json_put(entry, "source", json_text(attachment->source));
	return entry;
}

int bundle_check_attachment(const json_t *manifest, const char *name, const char *kind,
			    size_t count, struct err *e)
{
	const json_t *attachments = json_object_get(manifest, "attachments");
	scoped_free char *path = text_format(BUNDLE_ATTACHMENTS "/%s", name);

	if (name_check(name, "attachment name", e) < 0)
		return -1;
	if (count_of_kind(attachments, kind) + count > BUNDLE_ATTACHMENTS_MAX)
		return err_set(e, 0, "cannot attach %s: a bundle takes at most %d files", name,
			       BUNDLE_ATTACHMENTS_MAX);
	json_each_item(attachments, i, attachment) {
		if (text_equal(json_get_text(attachment, "file"), path))
			return err_set(e, 0,
				       "%s is attached already; choose another name with --as",
				       name);
	}
	return 0;
}

int bundle_attach(struct bundle *bundle, const struct attachment *attachment, const char *kind,
		  struct err *e)
{
	if (bundle_check_attachment(bundle->manifest, attachment->name, kind, 1, e) < 0)
		return -1;
	scoped_json json_t *entry = attachment_entry(attachment, kind);
	const char *path = json_get_text(entry, "file");

	if (bundle_add_file(bundle, path, attachment->data, attachment->len, e) < 0)
		return -1;
	json_push(json_object_get(bundle->manifest, "attachments"), json_incref(entry));
	bundle_event(bundle, "attached", json_build("{ss}", "file", path));
	return 0;
}
