#include "upload/transfer.h"

#include <errno.h>
#include <strings.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "upload/multipart.h"

#define FILE_NOTE "file"
/* Below this, reading a file back costs no more than noting it. */
#define NOTE_FROM MIB
#define ROUNDS 3
#define TRY_CONDITION_AT 100

bool transfer_is_noted(const struct upload_file *object_file)
{
	scoped_json json_t *note =
		progress_get(object_file->progress, FILE_NOTE, object_file->file);

	return text_equal(json_get_text(note, "sha256"), object_file->sha256);
}

int transfer_note(const struct upload_file *object_file, const struct object *object, struct err *e)
{
	return progress_put(object_file->progress, FILE_NOTE, object_file->file,
			    json_build("{ss so}", "sha256", object_file->sha256, "etag",
				       json_text(object->etag)),
			    e);
}

static int conflict(const struct upload_file *p, struct err *e)
{
	return err_as(e, STATUS_FINDING,
		      "the store has different content under %s, which was left as it is", p->key);
}

static bool is_unchanged(const struct upload_file *p, const struct object *object)
{
	scoped_json json_t *note = p->data ? NULL : progress_get(p->progress, FILE_NOTE, p->file);

	return note && transfer_is_noted(p) && object->etag[0] &&
	       text_equal(json_get_text(note, "etag"), object->etag);
}

/* Anyone who may write can claim a hash, so an object that we did not see arrive is read back. */
static int compare(const struct upload_file *p, const struct object *object, struct err *e)
{
	struct download copy = { .fd = -1, .limit = p->size };

	if (object->size != p->size)
		return conflict(p, e);
	if (is_unchanged(p, object))
		return 0;
	if (object_download(p->store, p->key, NULL, &copy, e) < 0)
		return -1;
	return text_equal(copy.sha256.hex, p->sha256) ? 0 : conflict(p, e);
}

static int put_whole(const struct upload_file *p, const struct body *body, struct err *e)
{
	const struct s3_request request = { "PUT", p->key, NULL, upload_file_headers(p), body };

	return object_create(p->store, request, e);
}

/*
 * A store that refuses to write the same bytes twice needs no HEAD before each small file, which
 * saves a third of the requests. It is asked once, when there seem to be many.
 */
static void try_the_condition(const struct upload_file *p, const struct body *body)
{
	struct store *store = p->store;
	struct err e;

	if (p->size < NOTE_FROM && !store->unconditional &&
	    ++store->small_writes == TRY_CONDITION_AT)
		store->conditional = put_whole(p, body, &e) < 0 && e.code == EEXIST;
}

static int send_whole(const struct upload_file *p, struct err *e)
{
	struct body body = p->data ? body_of_bytes(p->data, p->size) : (struct body){ 0 };

	if ((!p->data && body_of_span(&body, p->fd, 0, p->size, NULL, e) < 0) ||
	    upload_file_check(p, &body.sha256, e) < 0 || put_whole(p, &body, e) < 0)
		return -1;
	try_the_condition(p, &body);
	return 0;
}

static int confirm(const struct upload_file *p, struct object *object, struct err *e)
{
	const int present = object_head(p->store, p->key, NULL, object, e);

	if (present <= 0)
		return present < 0
			       ? -1
			       : err_as(e, STATUS_LATER, "the store took it, but does not show it");
	return object->size == p->size && text_equal(object->claimed_hash.hex, p->sha256)
		       ? 0
		       : compare(p, object, e);
}

/* After a lost reply, "it exists" and "no such upload" may both be our own work. */
static int deliver(const struct upload_file *p, struct object *object, struct err *e)
{
	const bool is_here = p->data || p->fd >= 0;
	const bool in_parts = !p->data && p->size > p->store->settings->multipart_threshold;
	struct err refusal = { 0 };

	for (int round = 0; round < ROUNDS; round++) {
		const bool guarded =
			!round && p->store->conditional && p->size < NOTE_FROM && is_here;
		const int present = guarded ? 0 : object_head(p->store, p->key, NULL, object, e);

		if (present > 0) {
			if (!p->data)
				multipart_abandon(p);
			meter_count(&p->store->meter, round ? 0 : (int64_t)p->size);
			return compare(p, object, e);
		}
		/* AWS hides a missing key from those who cannot list, but honours the condition. */
		if (present < 0 && (e->code != EACCES || !is_here || p->store->unconditional))
			return -1;
		if (!is_here) {
			err_as(e, STATUS_FINDING,
			       "it was dropped here once stored, and the store has lost it");
			e->code = ENOENT;
			return -1;
		}
		if ((in_parts ? multipart_send(p, e) : send_whole(p, e)) == 0)
			return confirm(p, object, e);
		if (e->code != EEXIST && e->code != ESTALE)
			return -1;
		refusal = *e;
	}
	*e = refusal;
	return -1;
}

static bool is_locked(const struct upload_file *p, const struct object *object, int64_t until)
{
	return object->locked_until >= until &&
	       (strcasecmp(object->lock_mode, upload_file_lock_mode(p)) == 0 ||
		strcasecmp(object->lock_mode, "COMPLIANCE") == 0);
}

/* A store without versions has no locks, and might take this PUT for a new object. */
static int ensure_lock(const struct upload_file *p, struct object *object, struct err *e)
{
	if (!upload_file_lock_mode(p) || is_locked(p, object, p->retain_until))
		return 0;
	scoped_free char *xml = text_format(
		"<Retention><Mode>%s</Mode><RetainUntilDate>%s</RetainUntilDate></Retention>",
		upload_file_lock_mode(p), clock_format_brief(p->retain_until).text);

	if (object->versioned &&
	    (object_configure(p->store, p->key, NULL, "retention", xml, NULL, e) < 0
		     ? e->code != ENOTSUP
		     : object_head(p->store, p->key, NULL, object, e) < 0))
		return err_wrap(e, "cannot lock it");
	if (is_locked(p, object, p->retain_until))
		return 0;
	err_set(e, 0,
		"the store does not show the Object Lock that was asked for; it ignores locks, or "
		"the key may not read them. Mend that, or remove object_lock from [s3]");
	retry_deadline_halt(&p->store->deadline, e);
	return -1;
}

int transfer_file(const struct upload_file *object_file, struct object *object, struct err *e)
{
	if (deliver(object_file, object, e) < 0 || ensure_lock(object_file, object, e) < 0 ||
	    (object_file->size >= NOTE_FROM && transfer_note(object_file, object, e) < 0))
		return err_wrap(e, "%s", object_file->file);
	return 0;
}

int transfer_bytes(struct store *store, const char *key, const struct buffer *bytes,
		   int64_t retain_until, json_t *metadata, struct err *e)
{
	scoped_json json_t *owned = metadata;
	const struct digest hash = digest_of(bytes->data, bytes->len);
	const struct upload_file p = { store,      NULL,     key,          key,   -1,
				       bytes->len, hash.hex, retain_until, owned, bytes->data };
	struct object object;

	return deliver(&p, &object, e) < 0 ? -1 : ensure_lock(&p, &object, e);
}
