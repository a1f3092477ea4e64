#include "evidence/ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/process/forked_step.h"
#include "core/text.h"
#include "evidence/key_rotation.h"
#include "evidence/ledger_pending.h"
#include "evidence/signed_json.h"

#define HEAD_FILE "head"
#define HEAD_SIZE 160 /* padded, so that it is overwritten in place */
#define RETENTION_FILE "retention"
#define LOCK_TIMEOUT SECOND
#define LOCK_PAUSE (MILLISECOND / 2)
/* One cleanup can leave an entry for every bundle, and memory must not grow with those. */
#define PENDING_BATCH 4096

struct writer {
	const struct spool *spool;
	int dir;
	int head;
	int lines;
};

static void writer_close(struct writer *w)
{
	io_close(&w->dir);
	io_close(&w->head);
	io_close(&w->lines);
}
#define scoped_writer __attribute__((cleanup(writer_close)))

char *ledger_path(const struct spool *spool, const char *file)
{
	return text_format("%s/" SPOOL_LEDGER "/%s", spool->path, file);
}

int ledger_open(const struct spool *spool)
{
	scoped_free char *path = ledger_path(spool, LEDGER_FILE);

	return io_open_plain(AT_FDCWD, path);
}

static int cannot_write(const struct writer *w, struct err *e)
{
	return err_set(e, errno, "cannot write the ledger in %s/" SPOOL_LEDGER, w->spool->path);
}

static int writer_open(struct writer *w, const struct spool *spool, struct err *e)
{
	scoped_free char *path = text_format("%s/" SPOOL_LEDGER, spool->path);

	*w = (struct writer){ spool, spool_make_dir(spool, AT_FDCWD, path), -1, -1 };
	if (w->dir < 0)
		return cannot_write(w, e);
	w->head = openat(w->dir, HEAD_FILE, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC,
			 0600);
	if (w->head < 0)
		return cannot_write(w, e);
	w->lines = spool_make_file(spool, w->dir, LEDGER_FILE, O_APPEND | O_NONBLOCK);
	return w->lines < 0 ? cannot_write(w, e) : 0;
}

/* Its holder may be frozen, and no guest waits for that. */
static int lock(const struct writer *w, struct err *e)
{
	const int64_t deadline = clock_steady() + LOCK_TIMEOUT;

	while (flock(w->head, LOCK_EX | LOCK_NB) < 0) {
		if (errno != EWOULDBLOCK)
			return cannot_write(w, e);
		if (clock_steady() > deadline)
			return err_as(e, STATUS_LATER, "another process keeps the ledger locked");
		clock_sleep(LOCK_PAUSE);
	}
	return 0;
}

static void read_last_line(int fd, struct ledger_line *line)
{
	size_t len = 0;
	scoped_free char *tail = io_slurp_end(fd, 2 * LEDGER_LINE_MAX, &len);
	const char *end = tail ? memrchr(tail, '\n', len) : NULL;

	while (end) {
		const char *before = memrchr(tail, '\n', (size_t)(end - tail));
		const char *start = before ? before + 1 : tail;

		if (ledger_line_parse(start, (size_t)(end + 1 - start), line))
			return;
		ledger_line_free(line);
		end = before;
	}
	*line = (struct ledger_line){ 0 };
}

struct ledger_head ledger_last_line(int fd)
{
	scoped_ledger_line struct ledger_line last;

	read_last_line(fd, &last);
	return last.head;
}

static struct ledger_head read_head(int fd)
{
	char text[HEAD_SIZE];
	const ssize_t len = io_read_at(fd, text, sizeof(text), 0);
	scoped_json json_t *saved = len > 0 ? json_loadb(text, (size_t)len, 0, NULL) : NULL;

	return ledger_head_of(saved);
}

struct ledger_head ledger_saved_head(const struct spool *spool)
{
	scoped_free char *path = ledger_path(spool, HEAD_FILE);
	scoped_fd int fd = io_open_plain(AT_FDCWD, path);

	/* So that it is not read half written. A holder that is frozen writes nothing. */
	lock(&(struct writer){ spool, .head = fd }, ERR_IGNORED);
	return read_head(fd);
}

/* The line to follow. signer becomes the fingerprint of its key, or stays "" if that is unknown. */
static int find_previous(const struct writer *w, struct ledger_head *previous,
			 struct digest *signer, struct err *e)
{
	const struct ledger_head saved = read_head(w->head);
	scoped_ledger_line struct ledger_line last;
	uint8_t random[LEDGER_ID_LEN / 2];

	read_last_line(w->lines, &last);
	*previous = last.head;
	if (saved.seq &&
	    (!text_equal(saved.id, last.head.id) || saved.seq > last.head.seq ||
	     (saved.seq == last.head.seq && !text_equal(saved.hash.hex, last.head.hash.hex)))) {
		log_line("the ledger has lost its end; see 'tapwitness audit'");
		*previous = saved;
	} else if (last.head.seq) {
		TEXT_PUT(signer->hex, "%s", json_get_text(last.fields, "key_sha256"));
	} else if (getrandom(random, sizeof(random), 0) == sizeof(random)) {
		text_hex(previous->id, random, sizeof(random));
		ledger_pending_prepare(w->spool);
	} else {
		return err_set(e, errno, "cannot draw an id for the ledger");
	}
	return 0;
}

static int append_locked(const struct writer *w, EVP_PKEY *key, json_t *fields, struct err *e)
{
	struct ledger_head previous;
	struct digest signer = { "" };
	struct utsname host = { 0 };
	scoped_key EVP_PKEY *current = NULL;

	if (find_previous(w, &previous, &signer, e) < 0)
		return -1;
	/* The caller's key may be from before a rotation, and must sign nothing after that. */
	if (signer.hex[0] && !text_equal(signer.hex, key_fingerprint(key).hex))
		key_reload_host(w->spool, &current);
	key = current ? current : key;
	uname(&host);
	const struct digest fingerprint = key_fingerprint(key);
	scoped_free char *host_name = text_escape(host.nodename);
	scoped_json json_t *line =
		json_build("{si ss so ss? ss}", "format", LEDGER_FORMAT, "ledger", previous.id,
			   "seq", json_count(previous.seq + 1), "previous",
			   previous.seq ? previous.hash.hex : NULL, "host", host_name);

	json_merge(line, json_incref(fields));
	json_merge(line, json_build("{ss so*}", "key_sha256", fingerprint.hex, KEY_ROTATIONS,
				    text_equal(signer.hex, fingerprint.hex)
					    ? NULL
					    : key_rotations_to_carry(w->spool)));
	if (signed_json_sign(line, key, e) < 0)
		return -1;
	scoped_free char *text = json_line(line);

	return io_append_line(w->lines, text) < 0 ? cannot_write(w, e) : 0;
}

/* Takes over fields. */
static int append(const struct writer *w, EVP_PKEY *key, json_t *fields, struct err *e)
{
	scoped_json json_t *owned = fields;

	if (lock(w, e) < 0)
		return -1;
	const int result = append_locked(w, key, owned, e);

	flock(w->head, LOCK_UN);
	return result;
}

static int save_head(const struct writer *w, struct ledger_head *head, struct err *e)
{
	const struct ledger_head saved = read_head(w->head);

	if (saved.seq >= head->seq || (saved.seq && !text_equal(saved.id, head->id))) {
		*head = saved;
		return 0;
	}
	scoped_json json_t *object = ledger_head_json(head);
	scoped_free char *line = json_line(object);
	scoped_free char *padded = text_format("%-*s\n", HEAD_SIZE - 1, text_trim(line));

	/* Without it the lines are safe all the same. */
	if (io_write_at(w->head, padded, HEAD_SIZE, 0) < 0 && !spool_means_full(errno))
		return cannot_write(w, e);
	return 0;
}

static int sync_lines(const struct writer *w, struct ledger_head *head, struct err *e)
{
	const struct ledger_head saved = read_head(w->head);

	*head = ledger_last_line(w->lines);
	if (head->seq < saved.seq)
		*head = saved;
	if (head->seq == saved.seq)
		return 0;
	scoped_fd int state = saved.seq ? -1 : io_open_dir(w->dir, "..");

	if (fsync(w->lines) < 0 || (!saved.seq && (fsync(w->dir) < 0 || fsync(state) < 0)))
		return cannot_write(w, e);
	if (lock(w, ERR_IGNORED) < 0)
		return 0;
	const int result = save_head(w, head, e);

	flock(w->head, LOCK_UN);
	return result;
}

struct ledger_head ledger_sync(const struct spool *spool)
{
	scoped_writer struct writer w;
	struct ledger_head head;

	if (writer_open(&w, spool, ERR_IGNORED) < 0 || sync_lines(&w, &head, ERR_IGNORED) < 0)
		return (struct ledger_head){ 0 };
	return head;
}

static json_t *fields_of(const struct ledger_entry *entry)
{
	json_t *fields = json_build("{so ss}", "time", json_time(entry->time), "event",
				    ledger_event_name(entry->event));

	if (entry->event < LEDGER_KEY_ROTATED)
		json_put(fields, "run", json_text(item_format(&entry->run).text));
	if (entry->bundle.hex[0])
		json_put(fields, "sha256", json_text(entry->bundle.hex));
	if (entry->event == LEDGER_SEALED)
		json_put(fields, "failed", json_boolean(entry->failed));
	return fields;
}

void ledger_note(const struct spool *spool, EVP_PKEY *key, const struct ledger_entry *entry)
{
	scoped_writer struct writer w;
	struct ledger_head head;
	struct err e;

	if (writer_open(&w, spool, &e) == 0 && append(&w, key, fields_of(entry), &e) == 0 &&
	    (entry->event == LEDGER_ARMED || sync_lines(&w, &head, &e) == 0))
		return;
	log_line("%s; its '%s' line has to wait", e.text, ledger_event_name(entry->event));
	/* The next line of a new key has the rotation in it anyway. */
	if (entry->event != LEDGER_KEY_ROTATED && ledger_pending_add(spool, entry, &e) < 0)
		log_error(&e);
}

struct catch_up {
	const struct spool *spool;
	json_t *ages; /* to be stated, or NULL */
};

static json_t *seconds_or_null(int64_t age)
{
	return age == NEVER ? json_null() : json_integer(age / SECOND);
}

/* NULL unless there is a ledger that has yet to say these. */
static json_t *unstated_ages(const struct spool *spool, const struct store_settings *store,
			     const struct retention *retention)
{
	scoped_free char *location = storage_location(store, store->prefix);
	const struct ledger_head head = ledger_saved_head(spool);
	scoped_free char *path = ledger_path(spool, RETENTION_FILE);
	scoped_json json_t *stated = json_read_at(AT_FDCWD, path, KIB);
	scoped_json json_t *ages =
		json_build("{ss ss so so}", "ledger", head.id, "store_sha256",
			   digest_of(location, strlen(location)).hex, "raw_seconds",
			   seconds_or_null(retention->ages[CLASS_RAW]), "failed_seconds",
			   seconds_or_null(retention->ages[CLASS_FAILED]));

	return head.seq && !json_equal(ages, stated) ? json_incref(ages) : NULL;
}

static int state_ages(const struct writer *w, EVP_PKEY *key, json_t *ages, struct err *e)
{
	json_t *fields = fields_of(&(struct ledger_entry){ LEDGER_RETENTION, clock_wall() });
	scoped_free char *note = json_line(ages);
	struct ledger_head head;

	json_merge(fields, json_incref(ages));
	json_object_del(fields, "ledger");
	if (append(w, key, fields, e) < 0 || sync_lines(w, &head, e) < 0)
		return -1;
	return io_replace(w->dir, RETENTION_FILE, note, 0600, false) < 0 ? cannot_write(w, e) : 0;
}

/* Returns 1 if more may be pending, else 0, or -1. A kill repeats lines, and loses none. */
static int sign_batch(const struct writer *w, EVP_PKEY *key, struct err *e)
{
	scoped_free struct ledger_entry *entries = NULL;
	struct ledger_head head;
	size_t count;
	size_t done = 0;

	if (ledger_pending_list(w->spool, PENDING_BATCH, &entries, &count, e) < 0)
		return -1;
	while (done < count && append(w, key, fields_of(&entries[done]), e) == 0)
		done++;
	if (done && sync_lines(w, &head, e) < 0)
		return -1;
	for (size_t i = 0; i < done; i++) {
		if (ledger_pending_remove(w->spool, &entries[i], e) < 0)
			return -1;
	}
	return done < count ? -1 : count == PENDING_BATCH;
}

static int sign_pending(const struct writer *w, EVP_PKEY *key, struct err *e)
{
	int result = 1;

	while (result > 0)
		result = sign_batch(w, key, e);
	return result;
}

static int catch_up(void *context, struct err *e)
{
	const struct catch_up *c = context;
	scoped_writer struct writer w;
	scoped_fd int turn =
		writer_open(&w, c->spool, e) < 0 ? -1 : ledger_pending_lock(c->spool, e);
	scoped_key EVP_PKEY *key = turn < 0 ? NULL : key_load_host(c->spool, e);

	if (!key || sign_pending(&w, key, e) < 0)
		return -1;
	return c->ages ? state_ages(&w, key, c->ages, e) : 0;
}

int ledger_catch_up(const struct spool *spool, const struct store_settings *store,
		    const struct retention *retention, struct err *e)
{
	scoped_free struct ledger_entry *entries = NULL;
	size_t count;

	if (!key_host_is_readable(spool))
		return 0;
	scoped_json json_t *ages = store->endpoint ? unstated_ages(spool, store, retention) : NULL;

	if (ledger_pending_list(spool, 1, &entries, &count, e) < 0)
		return -1;
	return count || ages ? forked_step_call(catch_up, &(struct catch_up){ spool, ages }, e) : 0;
}
