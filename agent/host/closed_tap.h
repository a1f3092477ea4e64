/*
 * What becomes of a guest's rules when no supervisor holds them.
 *
 * A tap that outlives its run gets a small table that drops everything, and is set down, which no
 * flush of the ruleset undoes. Its alias says for which guest, and whether it was up: that note
 * lives exactly as long as the tap.
 */
#pragma once

#include <jansson.h>

#include "agent/host/run_lock.h"
#include "capture/host/link.h"
#include "firewall/compile/table.h"

/* The two netlink handles that these functions work through. */
struct closure {
	int nft;
	struct links links;
};

must_check int closure_open(struct closure *closure, struct err *e);
void closure_close(struct closure *closure);
#define scoped_closure __attribute__((cleanup(closure_close)))

/* Two state folders may each have a guest of one name. */
struct table_name closure_table_name(const struct spool *spool, const char *guest);

struct closed_note {
	char guest[NAME_LEN_MAX + 1];
	bool was_up;
	char table_hash[9]; /* of its table's snapshot */
};

/* Whether a link was closed by a run, and if so, its note. */
bool closure_read_note(const struct link *link, struct closed_note *note);

/* Whether a closed link still has its table unchanged, and is still down. */
must_check int closure_check(const struct closure *closure, const struct link *link,
			     struct names *differences, struct err *e);

/* Closes those of the taps that exist, and adds those that were open to closed, unless NULL. */
must_check int closure_close_taps(const struct closure *closure, const char *guest,
				  const struct names *taps, struct names *closed, struct err *e);

/* Puts a closed link back as it was. Any other link is left alone. */
must_check int closure_lift(const struct closure *closure, const struct link *link, struct err *e);

/* Removes every table of that name. */
must_check int closure_remove_tables(const struct closure *closure, const char *table,
				     struct err *e);

/* Finds the tables of closed taps that are gone, and unless dry_run, removes them. */
must_check int closure_sweep(const struct closure *closure, bool dry_run, struct names *tables,
			     struct err *e);
