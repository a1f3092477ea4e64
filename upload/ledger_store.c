#include "upload/ledger_store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/ledger.h"
#include "evidence/stamp.h"
#include "upload/s3/listing.h"
#include "upload/transfer.h"

#define PIECE_SUFFIX ".jsonl"
#define RECEIPT_MAX (8 * KIB)

/* How far the store has the ledger. */
struct sent {
	struct ledger_head head;
	uint64_t start; /* of that line in the file */
	uint64_t end;
	struct ledger_name stamp; /* the last one, or "" */
};

struct ledger_upload {
	const struct upload_context *context;
	char *location;
	int receipts;
	struct sent sent;
	uint64_t size;
	uint64_t offset;
	struct buffer piece;
	uint64_t first;
	struct sent piece_end;
	uint64_t unreadable;
	enum status status;
};

char *ledger_store_location(const struct store_settings *settings)
{
	return storage_location(settings, settings->ledger_prefix);
}

char *ledger_store_stamp_key(const struct store_settings *settings, const char *id,
			     const struct ledger_head *head)
{
	scoped_free char *file = stamp_path_of(head);

	return text_format("%s%s/%s", settings->ledger_prefix, id, file);
}

/* A line that the store had and a power cut took here would look like a fork. */
uint64_t ledger_store_measure(const struct spool *spool)
{
	scoped_fd int fd = ledger_open(spool);
	const off_t size = fd < 0 ? -1 : lseek(fd, 0, SEEK_END);

	return size < 0 || fsync(fd) < 0 ? 0 : (uint64_t)size;
}

/* Other content under its name is told, and does not hold up what follows. */
static int put(struct ledger_upload *u, const char *key, const struct buffer *bytes, struct err *e)
{
	const int64_t locked_until =
		upload_file_lock_end(clock_wall(), storage_longest_age(u->context->retention));

	if (transfer_bytes(u->context->store, key, bytes, locked_until, NULL, e) == 0)
		return 0;
	if (e->status != STATUS_FINDING)
		return -1;
	u->status = log_error(e);
	return 0;
}

static void read_receipt(struct ledger_upload *u)
{
	size_t len = 0;
	scoped_free char *tail = io_slurp_end(u->receipts, RECEIPT_MAX, &len);
	const char *end = tail ? memrchr(tail, '\n', len) : NULL;
	const char *before = end ? memrchr(tail, '\n', (size_t)(end - tail)) : NULL;
	const char *start = before ? before + 1 : tail;
	scoped_json json_t *receipt =
		end ? json_loadb(start, (size_t)(end - start), 0, NULL) : NULL;

	if (!text_equal(json_get_text(receipt, "location"), u->location))
		return;
	u->sent = (struct sent){ ledger_head_of(receipt), json_get_count(receipt, "start"),
				 json_get_count(receipt, "end") };
	TEXT_PUT(u->sent.stamp.text, "%s", json_get_text(receipt, "stamp"));
}

/* Without it the next call sends the same lines again, which does no harm. */
static int write_receipt(const struct ledger_upload *u, struct err *e)
{
	scoped_json json_t *receipt = ledger_head_json(&u->sent.head);

	json_merge(receipt,
		   json_build("{so ss so so ss}", "time", json_time(clock_wall()), "location",
			      u->location, "start", json_count(u->sent.start), "end",
			      json_count(u->sent.end), "stamp", u->sent.stamp.text));
	scoped_free char *line = json_line(receipt);

	if (u->receipts >= 0 && io_append_line(u->receipts, line) < 0 && !spool_means_full(errno))
		return err_set(e, errno, "cannot write %s/" LEDGER_RECEIPTS,
			       u->context->spool->path);
	return 0;
}

static int send_piece(struct ledger_upload *u, struct err *e)
{
	if (!u->piece.len)
		return 0;
	const struct ledger_head *head = &u->piece_end.head;
	scoped_free char *key = text_format("%s%s/" LEDGER_SEQ_FORMAT "-%s" PIECE_SUFFIX,
					    u->context->store->settings->ledger_prefix, head->id,
					    u->first, ledger_head_name(head).text);

	if (put(u, key, &u->piece, e) < 0)
		return -1;
	buffer_clear(&u->piece);
	u->piece_end.stamp = u->sent.stamp;
	u->sent = u->piece_end;
	return write_receipt(u, e);
}

static int add_line(void *context, const char *text, size_t len, struct err *e)
{
	struct ledger_upload *u = context;
	scoped_ledger_line struct ledger_line line = { 0 };

	if (u->offset > u->size)
		return 1;
	if (!ledger_line_parse(text, len, &line)) {
		u->unreadable++;
		return 0;
	}
	if ((u->piece.len + len > LEDGER_PIECE_MAX ||
	     !text_equal(line.head.id, u->piece_end.head.id)) &&
	    send_piece(u, e) < 0)
		return -1;
	if (!u->piece.len)
		u->first = line.head.seq;
	buffer_add(&u->piece, text, len);
	u->piece_end = (struct sent){ line.head, u->offset - len, u->offset };
	return 0;
}

static bool is_still_there(int fd, const struct sent *sent)
{
	char text[LEDGER_LINE_MAX];
	const uint64_t len = sent->end - sent->start;

	return len <= sizeof(text) && io_read_at(fd, text, len, sent->start) == (ssize_t)len &&
	       text_equal(digest_of(text, len).hex, sent->head.hash.hex);
}

static int send_lines(struct ledger_upload *u, struct err *e)
{
	scoped_fd int fd = ledger_open(u->context->spool);

	if (fd < 0 && errno != ENOENT)
		return err_set(e, errno, "cannot read the ledger");
	if (u->sent.head.seq && !is_still_there(fd, &u->sent)) {
		log_line("the ledger has changed since line %" PRIu64
			 " was stored, so all of it is sent again; see 'tapwitness audit'",
			 u->sent.head.seq);
		u->status = STATUS_FINDING;
		u->sent = (struct sent){ 0 };
	}
	u->offset = u->sent.end;
	if (fd >= 0 && ledger_each_line(fd, &u->offset, add_line, u, e) < 0)
		return -1;
	if (u->unreadable) {
		log_line("%" PRIu64 " of the ledger's lines cannot be read, and %s left out; see "
			 "'tapwitness audit'",
			 u->unreadable, text_agreeing(u->unreadable, "is", "are"));
		u->status = STATUS_FINDING;
	}
	return send_piece(u, e);
}

static int send_stamps(struct ledger_upload *u, struct err *e)
{
	scoped_free struct ledger_head *heads = NULL;
	size_t count;

	if (stamp_list(u->context->spool, &heads, &count, e) < 0)
		return -1;
	for (size_t i = 0; i < count; i++) {
		const struct ledger_head *head = &heads[i];
		const struct ledger_name name = ledger_head_name(head);

		if (head->seq > u->sent.head.seq || strcmp(name.text, u->sent.stamp.text) <= 0)
			continue;
		scoped_free char *key =
			ledger_store_stamp_key(u->context->store->settings, u->sent.head.id, head);
		scoped_buffer struct buffer stamp = { 0 };

		u->sent.stamp = name;
		if (stamp_read(u->context->spool, head, &stamp, e) < 0 ||
		    put(u, key, &stamp, e) < 0 || write_receipt(u, e) < 0)
			return -1;
	}
	return 0;
}

int ledger_store_send(const struct upload_context *context, uint64_t size, bool again,
		      struct err *e)
{
	scoped_free char *path = text_format("%s/" LEDGER_RECEIPTS, context->spool->path);
	scoped_free char *lines = ledger_path(context->spool, LEDGER_FILE);
	scoped_free char *location = ledger_store_location(context->store->settings);

	if (access(lines, F_OK) < 0 && access(path, F_OK) < 0)
		return STATUS_OK;
	scoped_fd int receipts =
		open(path, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
	struct ledger_upload u = { context, location, receipts, .size = size };

	if (receipts < 0 ? !spool_means_full(errno)
			 : TEMP_FAILURE_RETRY(flock(receipts, LOCK_EX)) < 0)
		return err_set(e, errno, "cannot write %s", path);
	if (!again)
		read_receipt(&u);
	const bool failed = send_lines(&u, e) < 0 || send_stamps(&u, e) < 0;

	buffer_free(&u.piece);
	return failed ? err_wrap(e, "cannot store the ledger") : (int)u.status;
}

struct object_walk {
	size_t prefix_len;
	ledger_object_visitor *visit;
	void *context;
};

static bool parse_piece_name(const char *name, struct ledger_head *head)
{
	const char *rest =
		strspn(name, "0123456789") == LEDGER_SEQ_DIGITS && name[LEDGER_SEQ_DIGITS] == '-'
			? ledger_head_parse_name(name + LEDGER_SEQ_DIGITS + 1, head)
			: NULL;

	return rest && text_equal(rest, PIECE_SUFFIX);
}

static int on_key(void *context, const struct listed *entry, struct err *e)
{
	const struct object_walk *walk = context;
	const char *name = entry->key + walk->prefix_len;
	struct ledger_object object = { entry->key };

	TEXT_PUT(object.head.id, "%s", name);
	if (!ledger_is_id(object.head.id) || name[LEDGER_ID_LEN] != '/')
		return 0;
	name += LEDGER_ID_LEN + 1;
	object.is_stamp = text_starts(name, LEDGER_STAMPS "/");
	if (object.is_stamp ? !stamp_parse_name(name + strlen(LEDGER_STAMPS "/"), &object.head)
			    : !parse_piece_name(name, &object.head))
		return 0;
	return walk->visit(walk->context, &object, e);
}

int ledger_store_each(struct store *store, const char *id, ledger_object_visitor *visit,
		      void *context, struct err *e)
{
	const char *top = store->settings->ledger_prefix;
	scoped_free char *prefix = text_format("%s%s%s", top, id ? id : "", id ? "/" : "");

	return listing_each(store, LIST_OBJECTS, prefix, on_key,
			    &(struct object_walk){ strlen(top), visit, context }, e);
}

int ledger_store_read(struct store *store, const char *key, ledger_visitor *visit, void *context,
		      struct err *e)
{
	scoped_reply struct reply reply = { 0 };
	int result = object_read(store, key, NULL, LEDGER_PIECE_MAX, &reply, e);

	for (size_t at = 0; result == 0 && at < reply.text.len;) {
		const char *line = reply.text.data + at;
		const char *newline = memchr(line, '\n', reply.text.len - at);
		const size_t len = newline ? (size_t)(newline + 1 - line) : reply.text.len - at;

		result = visit(context, line, len, e);
		at += len;
	}
	return result;
}
