#include "upload/index_store.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "evidence/index_list.h"
#include "upload/catalog.h"
#include "upload/remote_due.h"
#include "upload/s3/listing.h"
#include "upload/stored_age.h"
#include "upload/transfer.h"

struct index_upload {
	const struct upload_context *context;
	struct item *items;
	size_t count;
	pthread_mutex_t lock; /* of status */
	enum status status;
};

static enum index_trust check(const struct upload_context *context, const struct buffer *bytes,
			      struct digest *fingerprint)
{
	scoped_keyring struct keyring ring = { 0 };
	struct index_signer signer;

	keyring_copy(&ring, context->ring);
	const enum index_trust trust = index_check(bytes->data, bytes->len, &ring, &signer);

	*fingerprint = signer.fingerprint;
	return trust;
}

/* Another version, or another key, makes other bytes of the same bundle. */
static int accept_other(const struct upload_context *context, const char *key, struct err *e)
{
	scoped_reply struct reply reply = { 0 };
	struct digest signer;

	if (object_read(context->store, key, NULL, INDEX_FILE_MAX, &reply, e) < 0)
		return -1;
	if (check(context, &reply.text, &signer) == INDEX_TRUSTED)
		return 0;
	return err_as(e, STATUS_FINDING,
		      "no trusted key signed what the store has under %s, which was left as it is",
		      key);
}

static int send_index(const struct upload_context *c, const struct item *item, struct err *e)
{
	const int64_t limit = c->retention->ages[CLASS_EXPORT];
	scoped_free char *path = index_path(c->spool, item, INDEX_SUFFIX);
	scoped_free char *key = index_key(c->store->settings, item);
	scoped_buffer struct buffer bytes = { 0 };
	struct stored_age age = { true, limit };
	struct digest signer;

	bytes.data = io_slurp_at(AT_FDCWD, path, INDEX_FILE_MAX, &bytes.len);
	if (!bytes.data)
		return errno == ENOENT ? 0 : err_set(e, errno, "cannot read %s", path);
	if (check(c, &bytes, &signer) == INDEX_DAMAGED)
		return err_as(e, STATUS_FINDING,
			      "it is damaged; 'tapwitness index RUN' makes it afresh");
	TEXT_PUT(age.signer, "%s", signer.hex);
	if (transfer_bytes(c->store, key, &bytes,
			   upload_file_lock_end(spool_id_time(&item->run), limit),
			   stored_age_headers(&age), e) < 0 &&
	    (e->status != STATUS_FINDING || accept_other(c, key, e) < 0))
		return -1;
	return index_note_stored(c->spool, c->store->settings, item, e);
}

static int send_or_tell(void *context, size_t number, struct err *e)
{
	struct index_upload *u = context;

	if (send_index(u->context, &u->items[number], e) == 0)
		return 0;
	if (store_is_halted(u->context->store, e))
		return err_wrap(e, "cannot store the indexes");
	err_wrap(e, "cannot store the index of %s", item_format(&u->items[number]).text);
	pthread_mutex_lock(&u->lock);
	u->status = status_worse(u->status, log_error(e));
	pthread_mutex_unlock(&u->lock);
	return 0;
}

/* So that two uploaders send each once. On a full disk they do without. */
static int take_turn(const struct spool *spool)
{
	scoped_free char *path = text_format("%s/" SPOOL_RECEIPTS "/.index.lock", spool->path);
	scoped_fd int lock = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

	return lock < 0 || TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)) < 0 ? -1 : io_take(&lock);
}

int index_store_send(const struct upload_context *context, const struct item *only, bool again,
		     struct err *e)
{
	scoped_index_list struct index_list here = { 0 };
	struct index_upload u = { context, .lock = PTHREAD_MUTEX_INITIALIZER };
	struct item item;

	if (index_list_read(&here, context->spool, e) < 0)
		return -1;
	int turn = here.count ? take_turn(context->spool) : -1;

	for (size_t i = 0; i < here.count; i++) {
		const char *name = here.entries[i].name;

		if (!text_ends(name, INDEX_SUFFIX) || !index_name_parse(name, &item))
			continue;
		const struct item run = item_in(&item, AREA_EVIDENCE);

		if ((!only || item_equal(only, &run)) &&
		    (again || !index_is_stored(context->spool, context->store->settings, &item)))
			APPEND(u.items, u.count, item);
	}
	const int result = pool_for(context->store->pool, u.count, send_or_tell, &u, e);

	io_close(&turn);
	free(u.items);
	return result < 0 ? -1 : (int)u.status;
}

int index_store_due(const struct sweep *sweep, struct store *store, const char *key,
		    const struct item *item, int64_t came, struct due *due, struct err *e)
{
	int64_t limit = sweep->retention->ages[CLASS_EXPORT];
	scoped_reply struct reply reply = { 0 };
	struct object object;

	*due = (struct due){ .reason = "its time is not up" };
	if (clock_after(came, limit) > sweep->now)
		return 0;
	const int is_needed = catalog_has_run(store, item, e);

	TEXT_PUT(due->reason, "the store still has its run");
	if (is_needed)
		return is_needed < 0 ? -1 : 0;
	/* One that is only an earlier version by now goes at this host's age. */
	if (store_call(store, (struct s3_request){ "HEAD", key }, &reply, e) < 0 &&
	    reply.status != 404)
		return -1;
	const struct stored_age given = stored_age_read(reply.headers);

	object_read_headers(reply.headers, &object);
	TEXT_PUT(due->reason, "the store has it locked");
	if (object.legal_hold || object.locked_until > sweep->now)
		return 0;
	if (given.has_limit && given.limit > limit &&
	    keyring_find(&sweep->own_keys, given.signer) < 0)
		limit = given.limit;
	TEXT_PUT(due->reason, "it came %s, and export is %s", clock_format_brief(came).text,
		 units_format_duration(limit).text);
	remote_due_since(sweep, store, came, limit, due);
	return 0;
}
