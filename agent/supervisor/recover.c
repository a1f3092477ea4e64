#include "agent/supervisor/recover.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/host/on_sealed.h"
#include "agent/host/rules_record.h"
#include "agent/host/saved_spec.h"
#include "agent/supervisor/gateway_files.h"
#include "capture/host/segments.h"
#include "core/amount.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/layout.h"
#include "evidence/seal.h"

static int trim_lines(const struct bundle *bundle, const char *path, struct err *e)
{
	scoped_fd int fd = bundle_open_file(bundle, path, 0);

	return fd < 0 || io_trim_to_line(fd) < 0
		       ? err_set(e, errno, "cannot mend %s/%s", bundle->path, path)
		       : 0;
}

static int salvage_segment_at(struct bundle *bundle, const char *path, struct err *e)
{
	struct salvage salvage;

	segments_salvage(&salvage, bundle, path, NULL);
	if (segments_salvaged(&salvage, bundle, path, e) < 0)
		return -1;
	segments_finish(bundle, path, &salvage.summary);
	return 0;
}

/* It sorts after its series' segments, so those are finished. If it is unused, it comes out empty.
 */
static int salvage_spare(struct bundle *bundle, const char *spare, struct err *e)
{
	const char *name = strchr(spare, '/') + 1;
	scoped_free char *series =
		text_format("%.*s", (int)(strlen(name) - strlen(BUNDLE_SPARE_SUFFIX)), name);

	for (uint32_t number = 0;; number++) {
		scoped_free char *path = segments_path(series, number);

		if (json_object_get(bundle->files, path))
			continue;
		if (segments_take_spare(bundle, series, number) < 0)
			return err_set(e, errno, "cannot rename %s/%s", bundle->path, spare);
		return salvage_segment_at(bundle, path, e);
	}
}

/* A segment that was finished keeps the hash it was written with, and is not read again. */
static int repair_file(struct bundle *bundle, const char *path, struct err *e)
{
	if (text_equal(path, BUNDLE_GATEWAY_LOG))
		return trim_lines(bundle, path, e);
	if (text_starts(path, "serial/")) {
		json_object_del(bundle->files, path);
		return text_ends(path, ".timing") ? trim_lines(bundle, path, e) : 0;
	}
	if (!text_starts(path, "network/") || json_object_get(bundle->files, path))
		return 0;
	if (layout_is_spare(path))
		return salvage_spare(bundle, path, e);
	return text_ends(path, BUNDLE_SEGMENT_SUFFIX) ? salvage_segment_at(bundle, path, e) : 0;
}

static int repair_files(struct bundle *bundle, int64_t *last_alive, struct err *e)
{
	scoped_names struct names paths = { 0 };
	struct stat st;

	if (layout_walk(bundle->dir, &paths, e) < 0)
		return -1;
	for (size_t i = 0; i < paths.count; i++) {
		const char *path = paths.items[i];

		if ((!strchr(path, '/') && !text_equal(path, BUNDLE_GATEWAY_LOG)) ||
		    fstatat(bundle->dir, path, &st, AT_SYMLINK_NOFOLLOW) < 0 ||
		    !S_ISREG(st.st_mode))
			continue;
		if (clock_of(st.st_mtim) > *last_alive)
			*last_alive = clock_of(st.st_mtim);
		if (repair_file(bundle, path, e) < 0)
			return -1;
	}
	return 0;
}

/* Counts again from the files. Returns how many frames the journal had that they do not. */
static uint64_t recount_interface(const struct bundle *bundle, json_t *entry)
{
	const uint64_t journalled = json_get_count(entry, "frames_from_guest") +
				    json_get_count(entry, "frames_to_guest");
	uint64_t frames[DIRECTIONS];

	segments_count(bundle, json_get_text(entry, "series"), frames);
	const uint64_t found = frames[FROM_GUEST] + frames[TO_GUEST];
	const uint64_t lost = amount_minus(journalled, found);

	json_put(entry, "frames_from_guest", json_count(frames[FROM_GUEST]));
	json_put(entry, "frames_to_guest", json_count(frames[TO_GUEST]));
	json_put(entry, "frames_lost", json_count(json_get_count(entry, "frames_lost") + lost));
	json_put(entry, "completeness_basis", json_text("salvage"));
	return lost;
}

static void recount(struct bundle *bundle, int64_t last_alive)
{
	uint64_t lost = 0;
	struct stat st;

	json_each_item(json_object_get(bundle->manifest, "interfaces"), i, entry)
		lost += recount_interface(bundle, entry);
	json_each_item(json_object_get(bundle->manifest, "serial"), i, entry) {
		if (fstatat(bundle->dir, json_get_text(entry, "file"), &st, 0) == 0)
			json_put(entry, "bytes", json_count((uint64_t)st.st_size));
	}
	json_put(bundle->manifest, "completeness_basis", json_text("salvage"));
	json_put(bundle->manifest, "salvaged", json_time(clock_wall()));
	BUNDLE_GAP(bundle, GAP_INTERRUPTED, "run", last_alive, clock_wall(), lost, UNIT_FRAMES,
		   true);
}

/* The run died in a rollover, before the older bundle's hash reached this one's journal. */
static void link_to_previous(const struct bundle *bundle, const char *name)
{
	json_t *previous = json_object_get(bundle->manifest, "previous");
	struct digest hash;

	if (!json_is_null(json_object_get(previous, "sha256")))
		return;
	scoped_free char *path =
		spool_bundle_path(bundle->spool, name, json_get_text(previous, "run"));

	if (seal_read_hash(path, &hash) == 0)
		json_put(previous, "sha256", json_text(hash.hex));
}

static int recover_bundle(const struct spool *spool, const char *name, const struct run_lock *lock,
			  const char *id, struct names *sealed, struct err *e)
{
	scoped_bundle struct bundle bundle = { 0 };
	struct seal seal = { .end_reason = "interrupted" };
	struct item run = { .area = AREA_EVIDENCE };
	struct digest hash;

	TEXT_PUT(run.name, "%s", name);
	TEXT_PUT(run.run.text, "%s", id);
	if (item_state(spool, &run) == ITEM_SEALED)
		seal_note_again(spool, &run);
	const int open = bundle_reopen(&bundle, spool, name, lock->dir, id, &seal.ended, e);

	if (open <= 0)
		return open;

	/* Files may be newer than the journal, but what was lost in that time is not known. */
	const int64_t accounted_until = seal.ended;

	if (repair_files(&bundle, &seal.ended, e) < 0)
		return -1;
	gateway_finish_files(&bundle);

	/* Only now that the children which read the guest's bytes have ended. */
	scoped_key EVP_PKEY *key = key_load_host(spool, e);

	if (!key)
		return -1;
	recount(&bundle, accounted_until);
	link_to_previous(&bundle, name);
	bundle_event(&bundle, "salvaged", NULL);
	if (seal_bundle(&bundle, key, &seal, &hash, e) < 0)
		return -1;
	log_line("salvaged the interrupted run %s", bundle.path);
	on_sealed_start(&bundle, name);
	if (sealed)
		names_add(sealed, bundle.path);
	return 0;
}

/* A spare journal, or a file that was being replaced. */
static void remove_drafts(const struct run_lock *lock)
{
	scoped_names struct names entries = { 0 };

	if (io_list(lock->dir, ".", &entries) < 0)
		return;
	for (size_t i = 0; i < entries.count; i++) {
		if (entries.items[i][0] == '.' && text_ends(entries.items[i], ".new"))
			unlinkat(lock->dir, entries.items[i], 0);
	}
}

int recover_locked(const struct spool *spool, const char *name, const struct run_lock *lock,
		   struct names *sealed, struct err *e)
{
	scoped_names struct names runs = { 0 };
	int result = spool_journals(spool, name, SPOOL_JOURNAL_SUFFIX, &runs, e);

	remove_drafts(lock);
	for (size_t i = 0; i < runs.count; i++) {
		struct err failure;

		if (recover_bundle(spool, name, lock, runs.items[i], sealed, &failure) < 0) {
			*e = failure;
			result = -1;
		}
	}
	return on_sealed_resume(spool, name, lock->dir, e) < 0 ? -1 : result;
}

int recover_guest(const struct spool *spool, const char *name, enum recover_scope scope,
		  struct names *sealed, struct err *e)
{
	scoped_run_lock struct run_lock lock = { 0 };
	const int taken = run_lock_take(&lock, spool, name, false, e);

	if (taken <= 0)
		return taken;
	saved_spec_cancel(&lock, scope != RECOVER_ONLY);
	struct err failure;
	const int retired = rules_record_retire(spool, name, &lock, NULL,
						scope == RECOVER_GUEST_STOPPED, &failure);

	if (recover_locked(spool, name, &lock, sealed, e) < 0)
		return -1;
	if (retired < 0)
		*e = failure;
	return retired;
}

void recover_others(const struct spool *spool, const char *except)
{
	scoped_names struct names guests = { 0 };
	struct err e;

	if (spool_guests(spool, "run", &guests, &e) < 0)
		log_error(&e);
	for (size_t i = 0; i < guests.count; i++) {
		if (!text_equal(guests.items[i], except) &&
		    recover_guest(spool, guests.items[i], RECOVER_ONLY, NULL, &e) < 0)
			log_error(&e);
	}
}
