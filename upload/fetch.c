#include "upload/fetch.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/key_rotation.h"
#include "evidence/layout.h"
#include "evidence/seal.h"
#include "upload/catalog.h"
#include "upload/s3/listing.h"
#include "upload/s3/object.h"

#define SIGNATURE_MAX 4096
#define PAIRS_MAX 16

struct fetch {
	const struct upload_context *context;
	const struct item *item;
	const json_t *listed;
	const struct names *files;
	int dir;
	struct keyring *ring; /* the context's, and what it leads to */
};

static int add_version(void *context, const struct listed *entry, struct err *e)
{
	(void)e;
	if (!*entry->rest && *entry->id && !entry->is_delete_marker)
		names_add(context, entry->id);
	return 0;
}

/* In a bucket with versions, a held or locked file lives on behind a delete marker or a forgery. */
static int list_versions(struct store *store, const char *key, struct names *versions,
			 struct err *e)
{
	return listing_each_version(store, key, add_version, versions, e) < 0 && e->code != EACCES
		       ? -1
		       : 0;
}

static bool is_signed(const struct fetch *f, const struct reply *sums,
		      const struct reply *signature)
{
	return keyring_signer(f->ring, sums->text.data, sums->text.len, signature->text.data,
			      signature->text.len) >= 0;
}

static int follow_rotations(const struct fetch *f, struct err *e)
{
	scoped_free char *key = store_key(f->context->store, f->item, "/", BUNDLE_MANIFEST);
	scoped_reply struct reply reply = { 0 };

	if (object_read(f->context->store, key, NULL, BUNDLE_MANIFEST_MAX, &reply, e) < 0)
		return store_is_halted(f->context->store, e) || e->status == STATUS_LATER ? -1 : 0;
	scoped_json json_t *manifest = json_loadb(reply.text.data, reply.text.len, 0, NULL);

	keyring_follow(f->ring, json_object_get(manifest, KEY_ROTATIONS));
	return 0;
}

/* Returns 1 with a pair that a trusted key vouches for, else 0, or -1. */
static int read_signed_list(const struct fetch *f, struct reply *sums, struct reply *signature,
			    struct err *e)
{
	struct store *store = f->context->store;
	scoped_free char *sums_key = store_key(store, f->item, "/", BUNDLE_SUMS);
	scoped_free char *signature_key = store_key(store, f->item, "/", BUNDLE_SIGNATURE);
	scoped_names struct names lists = { 0 };
	scoped_names struct names signatures = { 0 };
	const bool there =
		object_read(store, sums_key, NULL, BUNDLE_SUMS_MAX, sums, e) == 0 &&
		object_read(store, signature_key, NULL, SIGNATURE_MAX, signature, e) == 0;

	if (there && is_signed(f, sums, signature))
		return 1;
	if ((!there && e->code != ENOENT) || follow_rotations(f, e) < 0)
		return -1;
	if (there && is_signed(f, sums, signature))
		return 1;
	if (list_versions(store, sums_key, &lists, e) < 0 ||
	    list_versions(store, signature_key, &signatures, e) < 0)
		return -1;
	/* Oldest first, since ours came before any forgery. */
	for (size_t i = lists.count, tries = 0; i-- > 0;) {
		for (size_t k = signatures.count; k-- > 0 && tries++ < PAIRS_MAX;) {
			if (object_read(store, sums_key, lists.items[i], BUNDLE_SUMS_MAX, sums, e) <
				    0 ||
			    object_read(store, signature_key, signatures.items[k], SIGNATURE_MAX,
					signature, e) < 0)
				return -1;
			if (is_signed(f, sums, signature))
				return 1;
		}
	}
	return there || lists.count ? 0
				    : err_set(e, 0,
					      "the store has no finished bundle %s; see "
					      "'tapwitness list --remote'",
					      item_format(f->item).text);
}

/* Returns 1 if the store has that version, and then says whether it is the right content. */
static int download_version(struct store *store, const char *key, const char *version, int fd,
			    const char *sha256, bool *right, struct err *e)
{
	struct object object;
	const int present = object_head(store, key, version, &object, e);

	if (present <= 0)
		return present;

	struct download download = { .fd = fd, .limit = object.size };

	if (object_download(store, key, version, &download, e) < 0)
		return -1;
	if (ftruncate(fd, (off_t)download.size) < 0 || fsync(fd) < 0)
		return err_set(e, errno, "cannot write it");
	*right = text_equal(download.sha256.hex, sha256);
	return 1;
}

static int download_file(const struct fetch *f, const char *file, int fd, struct err *e)
{
	struct store *store = f->context->store;
	const char *sha256 = json_get_text(f->listed, file);
	scoped_free char *key = store_key(store, f->item, "/", file);
	scoped_names struct names versions = { 0 };
	bool right = false;
	const int current = download_version(store, key, NULL, fd, sha256, &right, e);

	if (current < 0 || right)
		return current;
	if (list_versions(store, key, &versions, e) < 0)
		return -1;
	for (size_t i = (size_t)current; i < versions.count && !right; i++) {
		if (download_version(store, key, versions.items[i], fd, sha256, &right, e) < 0)
			return -1;
	}
	if (right && current)
		log_line("%s was overwritten in the store; an earlier version is the sealed one",
			 file);
	return current || right;
}

static int open_folder_of(const struct fetch *f, const char *file)
{
	const char *slash = strchr(file, '/');
	scoped_free char *folder =
		slash ? text_format("%.*s", (int)(slash - file), file) : text_copy(".");

	return mkdirat(f->dir, folder, 0777) < 0 && errno != EEXIST ? -1
								    : io_open_dir(f->dir, folder);
}

static int fetch_file(void *context, size_t index, struct err *e)
{
	const struct fetch *f = context;
	const char *file = f->files->items[index];
	const char *name = strchr(file, '/') ? strchr(file, '/') + 1 : file;
	scoped_free char *draft = text_format(".%s.part", name);
	scoped_fd int folder = open_folder_of(f, file);

	if (folder >= 0 && faccessat(folder, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
		return 0;
	if (folder >= 0)
		unlinkat(folder, draft, 0);

	scoped_fd int fd =
		folder < 0 ? -1
			   : openat(folder, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);

	if (fd < 0)
		return err_set(e, errno, "cannot write %s", file);

	const int found = download_file(f, file, fd, e);

	if (found <= 0) {
		unlinkat(folder, draft, 0);
		return found < 0 ? err_wrap(e, "%s", file) : 0;
	}
	return renameat(folder, draft, folder, name) < 0 || fsync(folder) < 0
		       ? err_set(e, errno, "cannot write %s", file)
		       : 0;
}

static int refuse_output(const char *output, struct err *e)
{
	return err_usage(e, "%s is not empty; give --output a new folder", output);
}

int fetch_make_output(const char *output, struct err *e)
{
	scoped_names struct names entries = { 0 };

	if (mkdir(output, 0700) == 0)
		return 1;

	scoped_fd int dir = errno == EEXIST ? open(output, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;

	if (dir < 0 || io_list(dir, ".", &entries) < 0)
		return err_set(e, errno, "cannot use %s", output);
	return entries.count && !names_has(&entries, BUNDLE_SUMS) ? refuse_output(output, e) : 0;
}

static int open_output(const char *output, const struct buffer *sums, struct err *e)
{
	scoped_fd int dir = open(output, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	scoped_names struct names entries = { 0 };
	struct digest there;

	if (dir < 0 || io_list(dir, ".", &entries) < 0)
		return err_set(e, errno, "cannot use %s", output);
	if (entries.count && (seal_read_hash(output, &there) < 0 ||
			      !text_equal(there.hex, digest_of(sums->data, sums->len).hex)))
		return refuse_output(output, e);
	if (!entries.count && io_replace(dir, BUNDLE_SUMS, sums->data, 0644, true) < 0)
		return err_set(e, errno, "cannot write in %s", output);
	return io_take(&dir);
}

static int read_list(const struct buffer *sums, const struct buffer *signature, json_t *listed,
		     struct names *files, struct err *e)
{
	scoped_free char *copy = text_copy(sums->data);

	if (!layout_read_sums(copy, sums->len, listed))
		return err_as(e, STATUS_FINDING, "its " BUNDLE_SUMS " is malformed");
	json_each_member(listed, file, hash) {
		if (!layout_is_path(file) || text_starts(file, BUNDLE_SUMS))
			return err_as(e, STATUS_FINDING,
				      "its " BUNDLE_SUMS
				      " names a path that no bundle has, so nothing was fetched");
		names_add(files, file);
	}
	/* Last, so that a fetch that was cut off does not look sealed. */
	json_put(listed, BUNDLE_SIGNATURE,
		 json_text(digest_of(signature->data, signature->len).hex));
	names_add(files, BUNDLE_SIGNATURE);
	return 0;
}

int fetch_bundle(const struct upload_context *context, const struct item *item, const char *output,
		 struct err *e)
{
	scoped_reply struct reply sums = { 0 };
	scoped_reply struct reply signature = { 0 };
	scoped_json json_t *listed = json_build("{}");
	scoped_names struct names files = { 0 };
	scoped_keyring struct keyring ring = { 0 };
	struct fetch f = { context, item, listed, &files, -1, &ring };

	keyring_copy(&ring, context->ring);
	const int trusted = read_signed_list(&f, &sums, &signature, e);

	if (!trusted)
		return err_as(e, STATUS_FINDING,
			      "no trusted key signed %s, so nothing was fetched; give its host's "
			      "host.pub with --key",
			      item_format(item).text);
	if (trusted < 0 || read_list(&sums.text, &signature.text, listed, &files, e) < 0)
		return -1;

	scoped_fd int dir = open_output(output, &sums.text, e);

	f.dir = dir;
	if (dir < 0 || pool_for(context->store->pool, files.count - 1, fetch_file, &f, e) < 0)
		return -1;
	return fetch_file(&f, files.count - 1, e);
}

static int keep_latest(void *context, const struct stored *stored, struct err *e)
{
	(void)e;
	if (stored->finished && !stored->item.addendum)
		*(struct item *)context = stored->item;
	return 0;
}

static int keep_with_id(void *context, const struct stored *stored, struct err *e)
{
	struct item *item = context;

	if (stored->item.addendum || !text_equal(stored->item.run.text, item->run.text))
		return 0;
	if (item->name[0])
		return err_usage(e, "both %s and %s have a run with that id; write NAME/RUN-ID",
				 item->name, stored->item.name);
	*item = stored->item;
	return 0;
}

int fetch_find(struct store *store, enum area area, const char *run, struct item *item,
	       struct err *e)
{
	const char *rest = item_parse(run, area, item);

	if (rest && (!*rest || text_equal(rest, "/")))
		return 0;
	if (!name_is_valid(run))
		return err_usage(e, "write the run as NAME/RUN-ID, RUN-ID, or NAME for the latest");
	*item = (struct item){ 0 };
	if (catalog_each(store, area, run, keep_latest, item, e) < 0)
		return -1;
	if (!item->name[0] && spool_is_id(run)) {
		TEXT_PUT(item->run.text, "%s", run);
		if (catalog_each(store, area, NULL, keep_with_id, item, e) < 0)
			return -1;
	}
	return item->name[0] ? 0 : err_set(e, 0, "the store has no finished bundle of %s", run);
}

static int keep_highest(void *context, const struct listed *entry, struct err *e)
{
	uint32_t *highest = context;
	const uint32_t number = item_parse_addendum(entry->rest);

	(void)e;
	if (number > *highest && !entry->is_delete_marker &&
	    text_ends(entry->rest, "/" BUNDLE_SUMS))
		*highest = number;
	return 0;
}

int fetch_count_addenda(struct store *store, const struct item *bundle, uint32_t *count,
			struct err *e)
{
	scoped_free char *prefix = store_key(store, bundle, ITEM_ADDENDUM_INFIX, "");

	*count = 0;
	return listing_each_version(store, prefix, keep_highest, count, e) < 0 ? -1 : 0;
}
