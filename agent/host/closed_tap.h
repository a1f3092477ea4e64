/*
 * What becomes of a guest's rules when no supervisor holds them.
 *
 * A tap that outlives its run gets a small table that drops everything, and is set down, which no
 * flush of the ruleset undoes. Its alias says for which guest, and whether it was up: that note
 * lives exactly as long as the tap.
 */
#pragma once

#include "agent/host/run_lock.h"
#include "capture/host/link.h"
#include "firewall/compile/table.h"

/* The two netlink handles that these functions work through. */
struct tap_handles {
	int nft;
	struct links links;
};

must_check int tap_handles_open(struct tap_handles *handles, struct err *e);
void tap_handles_close(struct tap_handles *handles);
#define scoped_tap_handles __attribute__((cleanup(tap_handles_close)))

/* Two state folders may each have a guest of one name. */
struct table_name closed_tap_table_name(const struct spool *spool, const char *guest);

struct closed_note {
	char guest[NAME_LEN_MAX + 1];
	bool was_up;
	char table_hash[9]; /* of its table's snapshot */
};

/* Whether a link was closed by a run, and if so, its note. */
bool closed_tap_read_note(const struct link *link, struct closed_note *note);

/* Whether a closed link still has its table unchanged, and is still down. */
must_check int closed_tap_check(const struct tap_handles *handles, const struct link *link,
				struct names *differences, struct err *e);

/* Closes those of the taps that exist, and adds those that were open to closed, unless NULL. */
must_check int closed_tap_close_all(const struct tap_handles *handles, const char *guest,
				    const struct names *taps, struct names *closed, struct err *e);

/* Removes what a killed run has left on those of the taps that exist; see tap_hook_clear. */
must_check int closed_tap_clear_programs(const struct links *links, const struct names *taps,
					 struct err *e);

/* Puts a closed link back as it was. Any other link is left alone. */
must_check int closed_tap_lift(const struct tap_handles *handles, const struct link *link,
			       struct err *e);

/* Removes every table of that name. */
must_check int closed_tap_remove_tables(const struct tap_handles *handles, const char *table,
					struct err *e);

/* Finds the tables of closed taps that are gone, and unless dry_run, removes them. */
must_check int closed_tap_sweep(const struct tap_handles *handles, bool dry_run,
				struct names *tables, struct err *e);
