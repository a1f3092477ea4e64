/*
 * run/NAME/rules.json: which tables a run has put into the kernel, for which taps, and their
 * snapshot. It is written before the tables, so that a kill at any moment leaves them findable.
 *
 * A dead run's record is retired under a flock of that file, which is held only for that. The run
 * lock would not do, since a salvage or an orphaned recorder can hold it for minutes.
 */
#pragma once

#include "agent/host/closed_tap.h"

must_check int rules_record_write(const struct run_lock *lock, const char *table,
				  const struct names *taps, const struct guest_description *guest,
				  json_t *snapshot, struct err *e);
void rules_record_forget(const struct run_lock *lock);

/* NULL with errno set, which is ENOENT if the guest has no rules on record. */
json_t *rules_record_read(const struct spool *spool, const char *name);

/* Fails if another live run contains one of the taps: the first to end would close both. */
must_check int rules_record_check_free(const struct spool *spool, const char *name,
				       const struct names *taps, struct err *e);

/*
 * Retires the rules of the other guests' dead runs that claim one of the spec's taps, without their
 * run locks. Afterwards no salvage of those runs touches the spec's taps.
 */
must_check int rules_record_release_taps(const struct spool *spool, const struct spec *spec,
					 struct err *e);

/* Whether a guest with no live run has a record that rules_record_retire would now remove. */
bool rules_record_is_stale(const struct spool *spool, const char *name);

/* Whether the record is of this boot and this network namespace. */
bool rules_record_is_here(const json_t *record);

/*
 * Closes the taps of a dead run and removes its tables. If a successor is about to contain the
 * guest, its taps and the tables are left for it to take over. successor may be NULL.
 * The tables of a guarded guest stay until it has stopped, or with gone.
 */
must_check int rules_record_retire(const struct spool *spool, const char *name,
				   const struct run_lock *lock, const struct spec *successor,
				   bool gone, struct err *e);

/* Takes a dead run's recording program off its taps, where the kernel has left it there. */
must_check int rules_record_clear_programs(const struct spool *spool, const char *name,
					   const struct links *links, struct err *e);
