#include "upload/upload_bundle.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/hold.h"
#include "evidence/layout.h"
#include "evidence/proven_age.h"
#include "evidence/verify.h"
#include "upload/remote_hold.h"
#include "upload/stored_age.h"
#include "upload/transfer.h"

struct bundle_upload {
	const struct upload_context *context;
	const struct item *item;
	struct progress *progress;
	const struct verification *verification;
	const struct names *files;
	int dir;
	int64_t retain_until;
	pthread_mutex_t lock; /* of the receipt */
	struct receipt *receipt;
	json_t *age_headers; /* for the manifest */
};

/* object is NULL for a segment that has expired. */
static void add_to_receipt(struct bundle_upload *s, const struct object *object)
{
	struct receipt *receipt = s->receipt;

	pthread_mutex_lock(&s->lock);
	++*(object ? &receipt->files : &receipt->segments_expired);
	receipt->bytes += object ? object->size : 0;
	if (object && object->expires < receipt->expires) {
		receipt->expires = object->expires;
		TEXT_PUT(receipt->expiration, "%s", object->expiration);
	}
	pthread_mutex_unlock(&s->lock);
}

/* In a run longer than its evidence is kept, the first segments expire before its end. */
static bool has_had_its_time(const struct bundle_upload *s, const json_t *dropped)
{
	return clock_after(json_get_time(dropped, "stored", NEVER),
			   s->context->retention->ages[CLASS_RAW]) <= clock_wall();
}

static int send_file(struct bundle_upload *s, const char *file, const char *sha256, struct err *e)
{
	const json_t *dropped =
		json_object_get(json_object_get(s->verification->manifest, BUNDLE_DROPPED), file);
	scoped_free char *key = store_key(s->context->store, s->item, "/", file);
	scoped_fd int fd = io_open_plain(s->dir, file);
	struct stat st = { .st_size = (off_t)json_get_count(dropped, "bytes") };
	struct object object;

	if (fd < 0 ? errno != ENOENT || !dropped : fstat(fd, &st) < 0)
		return err_set(e, errno, "cannot read %s", file);

	const struct upload_file object_file = { s->context->store,
						 s->progress,
						 file,
						 key,
						 fd,
						 (uint64_t)st.st_size,
						 sha256,
						 s->retain_until,
						 text_equal(file, BUNDLE_MANIFEST) ? s->age_headers
										   : NULL };

	const bool there = transfer_file(&object_file, &object, e) == 0;

	if (!there && !(fd < 0 && e->code == ENOENT && has_had_its_time(s, dropped)))
		return -1;
	if (there)
		upload_date(s->context, s->item->area, &object);
	add_to_receipt(s, there ? &object : NULL);
	return 0;
}

static int send_listed(void *context, size_t index, struct err *e)
{
	struct bundle_upload *s = context;
	const char *file = s->files->items[index];

	return send_file(s, file, json_get_text(s->verification->listed, file), e);
}

/*
 * Sets the end of the lock, and returns the manifest's metadata. A clock that was behind during the
 * run must shorten neither.
 */
static json_t *work_out_ages(struct bundle_upload *s)
{
	const json_t *manifest = s->verification->manifest;
	const int64_t limit = s->context->retention->ages[item_class(s->item, manifest)];
	const int64_t now = clock_wall();
	const int64_t ended = clock_sooner(json_get_time(manifest, "ended", 0), now);
	const struct proven_age age = proven_age_of_run(s->context->clocks, s->item, ended, limit);
	const bool is_vouched_for =
		!age.before_log ||
		json_get_flag(json_object_get(manifest, "clock"), "synchronized");
	struct stored_age given = { true, limit, is_vouched_for ? age.certain : 0 };

	TEXT_PUT(given.signer, "%s", s->verification->signed_by.hex);
	s->retain_until = upload_file_lock_end(
		proven_age_disputes(age, now - ended, 0) ? now - age.plausible : ended, limit);
	return stored_age_headers(&given);
}

static bool is_only_added_to(const struct verification *verification)
{
	json_each_item(verification->problems, i, problem) {
		if (!text_equal(json_get_text(problem, "problem"), "added"))
			return false;
	}
	return true;
}

static int send_all(struct bundle_upload *s, struct err *e)
{
	const struct verification *verification = s->verification;

	*s->receipt = (struct receipt){ .hash = verification->hash,
					.expires = NEVER,
					.locked_until = s->context->store->settings->object_lock
								? s->retain_until
								: 0 };
	if (pool_for(s->context->store->pool, s->files->count, send_listed, s, e) < 0 ||
	    send_file(s, BUNDLE_SIGNATURE, verification->signature_hash.hex, e) < 0 ||
	    send_file(s, BUNDLE_SUMS, verification->hash.hex, e) < 0)
		return -1;
	s->receipt->stored = clock_wall();
	return 0;
}

/* The new objects have no legal hold yet, which no receipt may hide if this is killed. */
static int follow_holds(const struct upload_context *context, const struct item *item,
			struct err *e)
{
	if (hold_exists(context->spool, item))
		return hold_note_store(context->spool, item, HOLD_PENDING, e);
	/* Another host can only have placed a hold if the run's bundle was there first. */
	if (item->area == AREA_EVIDENCE && !item->addendum)
		return 0;
	return remote_hold_extend(context->spool, context->store, item, e);
}

int upload_bundle(const struct upload_context *context, const struct item *item,
		  struct progress *progress, struct receipt *receipt, struct err *e)
{
	const struct spool *spool = context->spool;
	scoped_bundle_ref struct bundle_ref ref = item_ref(spool, item);
	scoped_verification struct verification verification = { 0 };
	scoped_names struct names files = { 0 };
	scoped_fd int dir = io_open_dir(AT_FDCWD, ref.path);
	struct bundle_upload s = { context, item, progress, &verification,
				   &files,  dir,  0,        PTHREAD_MUTEX_INITIALIZER,
				   receipt };

	if (verify_bundle(&ref, context->ring, VERIFY_NAMES, &verification, e) < 0) {
		e->status = STATUS_FAILURE;
		return -1;
	}
	if (!is_only_added_to(&verification))
		return verification_require_intact(&verification, e);
	json_each_member(verification.listed, file, hash)
		names_add(&files, file);

	scoped_json json_t *age_headers = work_out_ages(&s);

	s.age_headers = age_headers;
	if (send_all(&s, e) < 0 || follow_holds(context, item, e) < 0 ||
	    receipt_write(spool, context->store->settings, item, receipt, e) < 0)
		return -1;
	progress_discard(progress);
	return verification_require_intact(&verification, e) < 0;
}
