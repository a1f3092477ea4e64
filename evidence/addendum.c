#include "evidence/addendum.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/buffer.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/layout.h"
#include "evidence/seal.h"

#define DRAFT ".draft"

static int note_last(void *context, const struct item *item, struct err *e)
{
	(void)e;
	*(struct item *)context = *item;
	return 0;
}

/* The run's end and completeness make it expire, and its lock end, when the bundle's do. */
static json_t *begin_manifest(const struct verification *bundle, uint32_t number,
			      const char *previous, json_t *labels)
{
	static const char *const copied[] = { "format", "name",         "run",
					      "ended",  "completeness", "clock" };
	json_t *manifest =
		json_build("{ss so so ss ss? so s[]}", "kind", "addendum", "number",
			   json_count(number), "time", json_time(clock_wall()), "bundle_sha256",
			   bundle->hash.hex, "previous_sha256", previous, "labels",
			   labels ? json_incref(labels) : json_build("{}"), "attachments");

	json_copy_members(manifest, bundle->manifest, copied, ARRAY_LEN(copied));
	return manifest;
}

static int write_file(const struct sealer *sealer, const struct attachment *file, json_t *manifest,
		      struct err *e)
{
	json_t *entry = attachment_entry(file, "");
	scoped_fd int folder = spool_make_dir(sealer->spool, sealer->dir, BUNDLE_ATTACHMENTS);
	scoped_fd int fd =
		folder < 0 ? -1 : spool_make_file(sealer->spool, folder, file->name, O_EXCL);

	json_push(json_object_get(manifest, "attachments"), entry);
	if (fd < 0 || io_write(fd, file->data, file->len) < 0 || fsync(folder) < 0)
		return err_set(e, errno, "cannot write %s in %s", file->name, sealer->path);
	return sealer_add(sealer, json_get_text(entry, "file"), fd, e);
}

static int fill_draft(const struct spool *spool, int top, json_t *manifest,
		      const struct addendum *addendum, struct err *e)
{
	scoped_fd int draft =
		io_remove_tree(top, DRAFT) < 0 ? -1 : spool_make_dir(spool, top, DRAFT);
	scoped_json json_t *files = json_build("{}");
	const struct sealer sealer = { spool, draft, "the addendum", files };
	struct digest hash;

	if (draft < 0)
		return err_set(e, errno, "cannot write in %s/" SPOOL_ADDENDA, spool->path);
	for (size_t i = 0; i < addendum->file_count; i++) {
		if (write_file(&sealer, &addendum->files[i], manifest, e) < 0)
			return -1;
	}
	scoped_key EVP_PKEY *key = key_load_host(spool, e);

	if (!key)
		return -1;
	json_put(manifest, "key_sha256", json_text(key_fingerprint(key).hex));
	return sealer_finish(&sealer, manifest, key, &hash, e);
}

/* Under the lock that cleanup takes, so that no addendum outlives its bundle. */
static int publish_draft(const struct spool *spool, int top, const struct item *item, struct err *e)
{
	const struct item bundle = item_in(item, AREA_EVIDENCE);
	scoped_free char *path = item_path(spool, item);
	scoped_fd int lock = spool_lock(spool, e);

	if (lock < 0)
		return -1;
	if (item_state(spool, &bundle) != ITEM_SEALED)
		return err_set(e, 0, "%s has just been removed", item_format(&bundle).text);
	scoped_fd int guest = spool_make_dir(spool, top, item->name);
	scoped_fd int run = guest < 0 ? -1 : spool_make_dir(spool, guest, item->run.text);

	if (run < 0 || renameat2(top, DRAFT, run, basename(path), RENAME_NOREPLACE) < 0 ||
	    fsync(run) < 0 || fsync(guest) < 0 || fsync(top) < 0)
		return err_set(e, errno, "cannot write %s", path);
	return 0;
}

static int check_bundle(const struct spool *spool, const struct item *run,
			struct verification *bundle, struct err *e)
{
	scoped_bundle_ref struct bundle_ref ref = item_ref(spool, run);
	scoped_keyring struct keyring ring = { 0 };

	if (item_state(spool, run) == ITEM_OPEN)
		return err_as(e, STATUS_LATER,
			      "%s is not sealed yet; a live run takes this without --addendum",
			      item_format(run).text);
	if (keyring_add_usual(&ring, spool, NULL, e) < 0 ||
	    verify_bundle(&ref, &ring, VERIFY_NAMES, bundle, e) < 0)
		return -1;
	return verification_require_intact(bundle, e) < 0 ? err_wrap(e, "%s", ref.path) : 0;
}

/* One at a time, in one draft folder, so that a kill leaves at most one behind. */
int addendum_add(const struct spool *spool, struct item *run, const struct addendum *addendum,
		 struct err *e)
{
	scoped_free char *path = text_format("%s/" SPOOL_ADDENDA, spool->path);
	scoped_verification struct verification bundle = { 0 };
	struct digest previous;

	if (check_bundle(spool, run, &bundle, e) < 0)
		return -1;
	scoped_fd int top = spool_make_dir(spool, AT_FDCWD, path);
	struct item last = *run;

	if (top < 0 || TEMP_FAILURE_RETRY(flock(top, LOCK_EX)) < 0)
		return err_set(e, errno, "cannot write in %s", path);
	if (item_each_addendum(spool, run, note_last, &last, e) < 0)
		return -1;
	if (last.addendum == ITEM_ADDENDA_MAX)
		return err_set(e, 0, "a bundle takes at most %d addenda", ITEM_ADDENDA_MAX);
	scoped_free char *last_path = item_path(spool, &last);

	if (seal_read_hash(last_path, &previous) < 0)
		return err_set(e, errno, "cannot read the seal of %s", last_path);
	run->addendum = last.addendum + 1;
	scoped_json json_t *manifest = begin_manifest(
		&bundle, run->addendum, last.addendum ? previous.hex : NULL, addendum->labels);

	if (fill_draft(spool, top, manifest, addendum, e) < 0 ||
	    publish_draft(spool, top, run, e) < 0) {
		io_remove_tree(top, DRAFT);
		return -1;
	}
	spool_note_seal(spool);
	return 0;
}

char *addenda_path_beside(const char *bundle)
{
	scoped_free char *real = realpath(bundle, NULL);

	return text_format("%s.addenda", real ? real : bundle);
}

char *addenda_path(const struct spool *spool, const struct bundle_ref *ref)
{
	const struct item run = item_of_ref(ref);

	return ref->name[0] ? item_addenda_path(spool, &run) : addenda_path_beside(ref->path);
}

static json_t *describe(const json_t *manifest, uint32_t number)
{
	static const char *const copied[] = { "time", "labels", "attachments" };
	json_t *described = json_build("{so}", "number", json_count(number));

	json_copy_members(described, manifest, copied, ARRAY_LEN(copied));
	return described;
}

static void add_problem(const struct verification *bundle, const char *entry, const char *file,
			const char *problem)
{
	scoped_free char *shown = text_escape(entry);
	scoped_free char *path = text_format("addendum %s%s%s", shown, *file ? ": " : "", file);

	json_push(bundle->problems, json_build("{ss ss}", "file", path, "problem", problem));
}

static const char *misfit_of(const json_t *manifest, uint32_t number, const struct digest *previous,
			     const struct verification *bundle)
{
	if (!text_equal(json_get_text(manifest, "kind"), "addendum") ||
	    !text_equal(json_get_text(manifest, "bundle_sha256"), bundle->hash.hex))
		return "belongs to another bundle";
	if (json_get_count(manifest, "number") != number ||
	    !text_equal(json_get_text(manifest, "previous_sha256"), previous->hex))
		return "the one before it was removed or replaced";
	return NULL;
}

/* previous is the hash of the one before, and becomes this one's. */
static int verify_one(const char *folder, const char *entry, const struct keyring *ring,
		      struct digest *previous, struct verification *bundle, struct err *e)
{
	scoped_bundle_ref struct bundle_ref ref = { text_format("%s/%s", folder, entry) };
	scoped_verification struct verification found = { 0 };
	const uint32_t number = item_parse_addendum(entry);

	if (!number) {
		add_problem(bundle, entry, "", "added");
		return 0;
	}
	if (verify_bundle(&ref, ring, VERIFY_WHOLE, &found, e) < 0)
		return -1;
	const char *misfit =
		found.manifest ? misfit_of(found.manifest, number, previous, bundle) : NULL;

	json_each_item(found.problems, i, problem)
		add_problem(bundle, entry, json_get_text(problem, "file"),
			    json_get_text(problem, "problem"));
	*previous = found.hash;
	if (misfit)
		add_problem(bundle, entry, "", misfit);
	if (misfit || json_array_size(found.problems))
		return 0;
	json_t *described = describe(found.manifest, number);

	json_merge(described,
		   json_build("{ss so}", "sha256", found.hash.hex, "path", json_text(ref.path)));
	json_push(bundle->addenda, described);
	return 0;
}

int addenda_verify(const char *folder, const struct keyring *ring, struct verification *bundle,
		   struct err *e)
{
	scoped_names struct names entries = { 0 };
	struct digest previous = { "" };

	if (io_list(AT_FDCWD, folder, &entries) < 0 && errno != ENOENT)
		return err_as(e, STATUS_LATER, "could not check %s: %s", folder, strerror(errno));
	for (size_t i = 0; i < entries.count; i++) {
		if (verify_one(folder, entries.items[i], ring, &previous, bundle, e) < 0)
			return -1;
	}
	return 0;
}

struct description {
	const struct spool *spool;
	json_t *list;
};

static int add_description(void *context, const struct item *item, struct err *e)
{
	const struct description *d = context;
	scoped_json json_t *manifest = item_manifest(d->spool, item);

	(void)e;
	json_push(d->list, describe(manifest, item->addendum));
	return 0;
}

json_t *addenda_describe(const struct spool *spool, const struct item *run)
{
	struct description d = { spool, json_build("[]") };

	if (item_each_addendum(spool, run, add_description, &d, ERR_IGNORED) == 0)
		return d.list;
	json_decref(d.list);
	return json_null();
}

char *addendum_format(const json_t *described)
{
	struct buffer text = { 0 };

	buffer_format(&text, "%u, at %.19sZ:", (unsigned int)json_get_count(described, "number"),
		      json_get_text(described, "time"));
	json_each_member(json_object_get(described, "labels"), key, value)
		buffer_format(&text, "  %s=%s", key, json_as_text(value));
	json_each_item(json_object_get(described, "attachments"), i, file)
		buffer_format(&text, "  %s (%s)", json_get_text(file, "file"),
			      units_format_size(json_get_count(file, "bytes")).text);
	return buffer_take(&text);
}
