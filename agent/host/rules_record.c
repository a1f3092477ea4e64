#include "agent/host/rules_record.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/host/facts.h"
#include "agent/host/guest_liveness.h"
#include "core/json.h"
#include "core/log.h"
#include "core/text.h"
#include "core/units.h"

#define RECORD_NAME "rules.json"

static json_t *whereabouts(void)
{
	struct stat namespace = { 0 };

	stat("/proc/self/ns/net", &namespace);
	return json_build("{so so}", "boot", facts_boot(), "netns", json_count(namespace.st_ino));
}

int installed_write(const struct claim *claim, const char *table, const struct names *taps,
		    json_t *guest, json_t *snapshot, struct err *e)
{
	scoped_json json_t *record =
		json_build("{ss sO? so so sO?}", "table", table, "guest", guest, "where",
			   whereabouts(), "taps", json_names(taps), "snapshot", snapshot);
	scoped_free char *text = json_line(record);

	/* Rules do not outlive a power cut either, so this need not. */
	if (io_replace(claim->dir, RECORD_NAME, text, 0600, false) < 0)
		return err_set(e, errno, "cannot write %s/" RECORD_NAME, claim->path);
	return 0;
}

void installed_forget(const struct claim *claim)
{
	unlinkat(claim->dir, RECORD_NAME, 0);
}

json_t *installed_read(const struct spool *spool, const char *name)
{
	scoped_free char *path = text_format("%s/run/%s/" RECORD_NAME, spool->path, name);

	return json_read_at(AT_FDCWD, path, 16 * MIB);
}

bool installed_is_here(const json_t *record)
{
	scoped_json json_t *here = whereabouts();

	return json_equal(here, json_object_get(record, "where"));
}

int installed_check_free(const struct spool *spool, const char *name, const struct names *taps,
			 struct err *e)
{
	scoped_names struct names guests = { 0 };

	if (spool_guests(spool, "run", &guests, e) < 0)
		return -1;
	for (size_t g = 0; g < guests.count; g++) {
		scoped_json json_t *record = text_equal(guests.items[g], name)
						     ? NULL
						     : installed_read(spool, guests.items[g]);
		const json_t *tap;
		size_t i;

		json_array_foreach(json_object_get(record, "taps"), i, tap) {
			if (json_is_string(tap) && names_has(taps, json_string_value(tap)) &&
			    installed_is_here(record) && claim_is_live(spool, guests.items[g]))
				return err_set(
					e, 0,
					"%s is already contained by the run of %s; stop that first",
					json_string_value(tap), guests.items[g]);
		}
	}
	return 0;
}

static bool is_taken_over(const struct spec *successor, const char *tap)
{
	for (size_t i = 0; successor && i < successor->nic_count; i++) {
		if (text_equal(successor->nics[i].name, tap))
			return true;
	}
	return false;
}

int installed_retire(const struct spool *spool, const char *name, const struct claim *claim,
		     const struct spec *successor, bool gone, struct err *e)
{
	scoped_json json_t *record = installed_read(spool, name);
	scoped_closure struct closure closure = { .nft = -1 };
	scoped_names struct names taps = { 0 };
	scoped_names struct names closed = { 0 };
	const json_t *tap;
	size_t i;

	if (!record && errno != ENOENT && errno != EBADMSG)
		return err_set(e, errno, "cannot read %s/" RECORD_NAME, claim->path);
	/* After a reboot there are no such rules. In another namespace they remain, closed. */
	if (!record || !installed_is_here(record)) {
		installed_forget(claim);
		return 0;
	}
	json_array_foreach(json_object_get(record, "taps"), i, tap) {
		if (json_is_string(tap) && !is_taken_over(successor, json_string_value(tap)))
			names_add(&taps, json_string_value(tap));
	}
	if (closure_open(&closure, e) < 0 ||
	    closure_close_taps(&closure, name, &taps, &closed, e) < 0)
		return -1;
	for (i = 0; i < closed.count; i++)
		log_line("%s outlived the run of %s, and is closed and down", closed.items[i],
			 name);
	const json_t *guest = json_object_get(record, "guest");

	if (successor ||
	    (!gone && presence_is_guarded(guest) && !presence_is_surely_stopped(guest, false)))
		return 0;
	if (closure_remove_tables(&closure, json_get_text(record, "table"), e) < 0)
		return -1;
	installed_forget(claim);
	return 0;
}
