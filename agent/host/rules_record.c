#include "agent/host/rules_record.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/host/address_record.h"
#include "agent/host/facts.h"
#include "agent/host/guest_liveness.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"

#define RECORD_NAME "rules.json"
#define LOCK_TIMEOUT (30 * SECOND)
#define RETRY_INTERVAL (5 * MILLISECOND)

/* Rules do not outlive a power cut either, so this need not. */
static int store(int dir, const char *path, const json_t *record, struct err *e)
{
	scoped_free char *text = json_line(record);

	if (io_replace(dir, RECORD_NAME, text, 0600, false) < 0)
		return err_set(e, errno, "cannot write %s/" RECORD_NAME, path);
	return 0;
}

int rules_record_write(const struct run_lock *lock, const char *table, const struct names *taps,
		       const struct guest_description *guest, json_t *snapshot, struct err *e)
{
	scoped_json json_t *record = json_build(
		"{ss so so so sO?}", "table", table, "guest", guest_to_json(guest), "where",
		facts_boot_and_netns(), "taps", json_names(taps), "snapshot", snapshot);

	return store(lock->dir, lock->path, record, e);
}

void rules_record_forget(const struct run_lock *lock)
{
	unlinkat(lock->dir, RECORD_NAME, 0);
}

json_t *rules_record_read(const struct spool *spool, const char *name)
{
	scoped_free char *path = text_format("%s/run/%s/" RECORD_NAME, spool->path, name);

	return json_read_at(AT_FDCWD, path, 16 * MIB);
}

bool rules_record_is_here(const json_t *record)
{
	scoped_json json_t *here = facts_boot_and_netns();

	return json_equal(here, json_object_get(record, "where"));
}

int rules_record_check_free(const struct spool *spool, const char *name, const struct names *taps,
			    struct err *e)
{
	scoped_names struct names guests = { 0 };

	if (spool_guests(spool, "run", &guests, e) < 0)
		return -1;
	for (size_t g = 0; g < guests.count; g++) {
		scoped_json json_t *record = text_equal(guests.items[g], name)
						     ? NULL
						     : rules_record_read(spool, guests.items[g]);

		json_each_item(json_object_get(record, "taps"), i, tap) {
			if (json_is_string(tap) && names_has(taps, json_string_value(tap)) &&
			    rules_record_is_here(record) &&
			    run_lock_is_live(spool, guests.items[g]))
				return err_set(
					e, 0,
					"%s is already contained by the run of %s; stop that first",
					json_string_value(tap), guests.items[g]);
		}
	}
	return 0;
}

static bool has_tap(const struct spec *spec, const char *tap)
{
	for (size_t i = 0; spec && i < spec->nic_count; i++) {
		if (text_equal(spec->nics[i].name, tap))
			return true;
	}
	return false;
}

/* The record's taps, except those of the spec, which may be NULL. */
static void list_taps(const json_t *record, const struct spec *except, struct names *taps)
{
	json_each_item(json_object_get(record, "taps"), i, tap) {
		if (json_is_string(tap) && !has_tap(except, json_string_value(tap)))
			names_add(taps, json_string_value(tap));
	}
}

static bool guest_may_run(const json_t *record)
{
	scoped_guest struct guest_description guest = { 0 };

	guest_from_json(&guest, json_object_get(record, "guest"));
	return guest_is_guarded(&guest) && !guest_is_surely_stopped(&guest, false);
}

bool rules_record_is_stale(const struct spool *spool, const char *name)
{
	scoped_json json_t *record = rules_record_read(spool, name);

	return record && (!rules_record_is_here(record) || !guest_may_run(record));
}

/* Returns the file, locked until it is closed. The error's code is ENOENT if there is none. */
static int lock_record(int dir, const char *path, struct err *e)
{
	const int64_t deadline = clock_steady() + LOCK_TIMEOUT;

	for (; clock_steady() < deadline; clock_sleep(RETRY_INTERVAL)) {
		scoped_fd int fd = io_open_plain(dir, RECORD_NAME);
		const bool locked = fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0;
		struct stat st;

		if (!locked && errno == EWOULDBLOCK)
			continue;
		if (!locked || fstat(fd, &st) < 0)
			return err_set(e, errno, "cannot read %s/" RECORD_NAME, path);
		/* The last holder may have removed or replaced it. */
		if (st.st_nlink)
			return io_take(&fd);
	}
	return err_as(e, STATUS_LATER, "the rules in %s are still being removed; try again", path);
}

/* Returns 1 if the tables stay, and 0 if they are removed. */
static int retire_tables(const char *name, const json_t *record, const struct spec *successor,
			 bool gone, struct err *e)
{
	scoped_tap_handles struct tap_handles handles = { .nft = -1 };
	scoped_names struct names taps = { 0 };
	scoped_names struct names closed = { 0 };

	list_taps(record, successor, &taps);
	if (tap_handles_open(&handles, e) < 0 ||
	    closed_tap_close_all(&handles, name, &taps, &closed, e) < 0)
		return -1;
	for (size_t i = 0; i < closed.count; i++)
		log_line("%s outlived the run of %s, and is closed and down", closed.items[i],
			 name);
	if (successor || (!gone && guest_may_run(record)))
		return 1;
	return closed_tap_remove_tables(&handles, json_get_text(record, "table"), e);
}

int rules_record_retire(const struct spool *spool, const char *name, const struct run_lock *lock,
			const struct spec *successor, bool gone, struct err *e)
{
	scoped_fd int turn = lock_record(lock->dir, lock->path, e);

	if (turn < 0 && e->code != ENOENT)
		return -1;
	scoped_json json_t *record = rules_record_read(spool, name);

	if (!record && errno != ENOENT && errno != EBADMSG)
		return err_set(e, errno, "cannot read %s/" RECORD_NAME, lock->path);
	if (gone && !successor)
		address_record_forget(lock);
	else
		address_record_sweep(lock);
	/* After a reboot there are no such rules. In another namespace they remain, closed. */
	const int stay = record && rules_record_is_here(record)
				 ? retire_tables(name, record, successor, gone, e)
				 : 0;

	if (stay == 0)
		rules_record_forget(lock);
	return stay < 0 ? -1 : 0;
}

/* The record of a dead run that claims one of the spec's taps, or NULL. */
static json_t *read_dead_claim(const struct spool *spool, const char *name, const struct spec *spec)
{
	scoped_json json_t *record =
		run_lock_is_live(spool, name) ? NULL : rules_record_read(spool, name);

	json_each_item(json_object_get(record, "taps"), i, tap) {
		if (has_tap(spec, json_as_text(tap)) && rules_record_is_here(record))
			return json_incref(record);
	}
	return NULL;
}

static int release_taps_of(const struct spool *spool, const char *name, const struct spec *spec,
			   struct err *e)
{
	scoped_free char *path = spool_run_path(spool, name);
	scoped_names struct names rest = { 0 };
	scoped_fd int dir = io_open_dir(AT_FDCWD, path);

	if (dir < 0)
		return errno == ENOENT ? 0 : err_set(e, errno, "cannot open %s", path);
	scoped_fd int turn = lock_record(dir, path, e);

	if (turn < 0)
		return e->code == ENOENT ? 0 : -1;
	/* Again, since a salvage or a restart may have come first. */
	scoped_json json_t *record = read_dead_claim(spool, name, spec);

	if (!record)
		return 0;
	const int stay = retire_tables(name, record, NULL, false, e);

	if (stay < 0)
		return -1;
	if (stay) {
		list_taps(record, spec, &rest);
		json_put(record, "taps", json_names(&rest));
		return store(dir, path, record, e);
	}
	if (unlinkat(dir, RECORD_NAME, 0) < 0 && errno != ENOENT)
		return err_set(e, errno, "cannot remove %s/" RECORD_NAME, path);
	return 0;
}

int rules_record_release_taps(const struct spool *spool, const struct spec *spec, struct err *e)
{
	scoped_names struct names guests = { 0 };

	if (spool_guests(spool, "run", &guests, e) < 0)
		return -1;
	for (size_t i = 0; i < guests.count; i++) {
		const char *name = guests.items[i];
		scoped_json json_t *claim =
			text_equal(name, spec->name) ? NULL : read_dead_claim(spool, name, spec);

		if (claim && release_taps_of(spool, name, spec, e) < 0)
			return err_wrap(e, "the dead run of %s still has the tap", name);
	}
	return 0;
}

int rules_record_clear_programs(const struct spool *spool, const char *name,
				const struct links *links, struct err *e)
{
	scoped_json json_t *record = rules_record_read(spool, name);
	scoped_names struct names taps = { 0 };

	if (record && rules_record_is_here(record))
		list_taps(record, NULL, &taps);
	return closed_tap_clear_programs(links, &taps, e);
}
