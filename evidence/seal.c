#include "evidence/seal.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/layout.h"
#include "evidence/ledger_pending.h"
#include "evidence/progress.h"

static void note_changed(struct bundle *bundle, const char *path, int64_t now)
{
	BUNDLE_GAP(bundle, GAP_FILE_CHANGED, path, now, now, 1, UNIT_FILES, false);
}

static struct item item_of(const struct bundle *bundle)
{
	struct item item = { .area = AREA_EVIDENCE, .run = bundle->id };

	TEXT_PUT(item.name, "%s", json_get_text(bundle->manifest, "name"));
	return item;
}

/* A finished file keeps the hash it was written with, so that verify names it too. */
static void check_finished_files(struct bundle *bundle, int64_t now)
{
	const struct item item = item_of(bundle);
	scoped_json json_t *dropped = progress_dropped(bundle->spool, &item);
	struct stat st;

	if (json_object_size(dropped))
		json_put(bundle->manifest, BUNDLE_DROPPED, json_incref(dropped));

	json_each_member(bundle->files, path, entry) {
		if (fstatat(bundle->dir, path, &st, AT_SYMLINK_NOFOLLOW) < 0
			    ? !json_object_get(dropped, path)
			    : (uint64_t)st.st_size != json_get_count(entry, "bytes"))
			note_changed(bundle, path, now);
	}
}

static int hash_unfinished(struct bundle *bundle, const char *path, int64_t now, struct err *e)
{
	scoped_fd int fd = io_open_plain(bundle->dir, path);
	const struct sealer sealer = bundle_sealer(bundle);

	if (fd < 0 && unlinkat(bundle->dir, path, AT_REMOVEDIR) == 0)
		return 0;
	if (fd < 0 || !layout_is_path(path)) {
		note_changed(bundle, path, now);
		return 0;
	}
	return sealer_add(&sealer, path, fd, e);
}

static int finish_remaining_files(struct bundle *bundle, int64_t now, struct err *e)
{
	scoped_names struct names paths = { 0 };

	if (layout_walk(bundle->dir, &paths, e) < 0)
		return -1;
	for (size_t i = 0; i < paths.count; i++) {
		const char *path = paths.items[i];

		if (!sealer_owns(path) && !json_object_get(bundle->files, path) &&
		    hash_unfinished(bundle, path, now, e) < 0)
			return -1;
	}
	return 0;
}

static int sync_folders(const struct bundle *bundle, struct err *e)
{
	scoped_names struct names top = { 0 };

	if (io_list(bundle->dir, ".", &top) < 0)
		return err_set(e, errno, "cannot list %s", bundle->path);
	for (size_t i = 0; i < top.count; i++) {
		scoped_fd int folder = io_open_dir(bundle->dir, top.items[i]);

		if (folder >= 0 && fsync(folder) < 0)
			return err_set(e, errno, "cannot sync %s/%s", bundle->path, top.items[i]);
	}
	return 0;
}

static int finish_events(struct bundle *bundle, const struct seal *seal, struct err *e)
{
	struct digest digest;
	uint64_t size;

	bundle_event(bundle, "sealing", json_build("{ss}", "end_reason", seal->end_reason));
	/* Truncating gives back the space that was kept ahead. */
	if (ftruncate(bundle->events.fd, (off_t)bundle->events.size) < 0 ||
	    sink_close(&bundle->events, &digest, &size) < 0)
		return err_set(e, errno, "cannot finish %s/" BUNDLE_EVENTS, bundle->path);
	bundle_finish_file(bundle, BUNDLE_EVENTS, &digest, size);
	return 0;
}

static void finish_manifest(struct bundle *bundle, const EVP_PKEY *key, const struct seal *seal)
{
	const struct ledger_head head = ledger_sync(bundle->spool);
	enum completeness completeness = seal->failed ? FAILED : COMPLETE;

	if (completeness == COMPLETE && json_array_size(json_object_get(bundle->manifest, "gaps")))
		completeness = COMPLETE_BUT_GAPS;
	json_merge(bundle->manifest,
		   json_build("{so ss ss ss}", "ended", json_time(seal->ended), "end_reason",
			      seal->end_reason, "completeness", completeness_name(completeness),
			      "key_sha256", key_fingerprint(key).hex));
	json_put(bundle->manifest, BUNDLE_LEDGER_HEAD, ledger_head_json(&head));
}

int seal_bundle(struct bundle *bundle, EVP_PKEY *key, const struct seal *seal, struct digest *hash,
		struct err *e)
{
	const struct sealer sealer = bundle_sealer(bundle);
	scoped_fd int turn = io_open_dir(bundle->run_dir, ".");

	if (turn < 0 || TEMP_FAILURE_RETRY(flock(turn, LOCK_EX)) < 0)
		return err_set(e, errno, "cannot lock the run folder of %s", bundle->path);
	if (finish_events(bundle, seal, e) < 0)
		return -1;
	check_finished_files(bundle, seal->ended);
	if (finish_remaining_files(bundle, seal->ended, e) < 0 || sync_folders(bundle, e) < 0)
		return -1;
	finish_manifest(bundle, key, seal);
	if (sealer_finish(&sealer, bundle->manifest, key, hash, e) < 0)
		return -1;
	ledger_note(bundle->spool, key,
		    &(struct ledger_entry){ LEDGER_SEALED, seal->ended, item_of(bundle), *hash,
					    seal->failed });
	if (bundle->on_sealed)
		bundle_retire_journal(bundle);
	else
		bundle_forget_journal(bundle);
	spool_note_seal(bundle->spool);
	return 0;
}

void seal_note_open(const struct bundle *bundle, EVP_PKEY *key, enum ledger_event event)
{
	ledger_note(bundle->spool, key,
		    &(struct ledger_entry){ event, clock_wall(), item_of(bundle) });
}

void seal_note_again(const struct spool *spool, const struct item *run)
{
	scoped_free char *path = item_path(spool, run);
	scoped_json json_t *manifest = item_manifest(spool, run);
	struct ledger_entry entry = { LEDGER_SEALED, json_get_time(manifest, "ended", clock_wall()),
				      *run, .failed = completeness_of(manifest) == FAILED };
	scoped_key EVP_PKEY *key = NULL;
	struct err e;

	if (seal_read_hash(path, &entry.bundle) < 0)
		return;
	key_reload_host(spool, &key);
	if (key)
		ledger_note(spool, key, &entry);
	else if (ledger_pending_add(spool, &entry, &e) < 0)
		log_error(&e);
}

int seal_drop_file(const struct spool *spool, const struct item *item, const char *file,
		   struct err *e)
{
	scoped_free char *run = spool_run_path(spool, item->name);
	scoped_free char *folder = item_path(spool, item);
	scoped_free char *path = text_format("%s/%s", folder, file);
	/* Open, it is freed only after the lock, which a seal may be waiting for. */
	scoped_fd int fd = io_open_plain(AT_FDCWD, path);
	scoped_fd int turn = io_open_dir(AT_FDCWD, run);

	if (fd < 0 || turn < 0 || flock(turn, LOCK_EX | LOCK_NB) < 0 ||
	    item_state(spool, item) != ITEM_OPEN)
		return 0;
	return unlink(path) < 0 ? err_set(e, errno, "cannot remove %s", path) : 1;
}

int seal_read_hash(const char *path, struct digest *hash)
{
	scoped_free char *sums = text_format("%s/" BUNDLE_SUMS, path);
	scoped_fd int fd = io_open_plain(AT_FDCWD, sums);
	uint64_t size;

	return fd < 0 ? -1 : digest_of_file(fd, hash, &size);
}
