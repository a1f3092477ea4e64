/*
 * The state folder, which holds all that an instance writes:
 *
 *   evidence/NAME/RUN-ID/    bundles, open and sealed
 *   addenda/NAME/RUN-ID/     what was added to a bundle after its seal
 *   exports/NAME/RUN-ID/     copies for a dashboard, sealed in the same way
 *   index/date=DAY/          what each run can be found by
 *   cache/                   the indexes in SQLite, which can always be made again
 *   ledger/                  a signed line for each run's start, seal and deletion
 *   receipts/NAME/           what is stored, and the progress of uploads
 *   outbox/NAME/             what a workflow has yet to be told
 *   holds/NAME/              what may not expire
 *   jobs/                    running jobs, checked images, and how earlier jobs ended
 *   queue/PROFILE/           requests for jobs
 *   deletions.jsonl          what cleanup has removed
 *   audited.jsonl            how far audits have seen the ledgers in a store go
 *   clocks.json              what the wall clock has shown
 *   keys/                    the host's signing key
 *   run/NAME/                locks and control socket of a live run
 *   run/NAME/RUN-ID.json     the journal of a bundle that is not sealed yet
 *   run/NAME/RUN-ID.sealed   the same after the seal, until on_sealed has been started
 */
#pragma once

#include <jansson.h>

#include "core/io.h"
#include "core/name.h"

#define SPOOL_DEFAULT_PATH "/var/lib/tapwitness"
#define SPOOL_RECEIPTS "receipts"
#define SPOOL_HOLDS "holds"
#define SPOOL_ADDENDA "addenda"
#define SPOOL_OUTBOX "outbox"
#define SPOOL_INDEX "index"
#define SPOOL_CACHE "cache"
#define SPOOL_LEDGER "ledger"
#define SPOOL_JOBS "jobs"
#define SPOOL_QUEUE "queue"
#define SPOOL_NO_GROUP ((gid_t)-1)

struct spool {
	char *path;  /* absolute */
	gid_t group; /* may read evidence */
};

struct run_id {
	char text[sizeof("20261225T085333Z-9f3a61c2")];
};

/* Touches nothing on disk. group may be NULL. */
must_check int spool_init(struct spool *spool, const char *path, const char *group, struct err *e);
void spool_free(struct spool *spool);

/* Creates whatever is missing of the folders above. */
must_check int spool_prepare(const struct spool *spool, struct err *e);

/* Whether the state folder, or evidence/, has too little room to begin a bundle. */
bool spool_is_full(const struct spool *spool);

/* Whether an errno value says that there is no room. */
bool spool_means_full(int error);

/* Waits for a lock on the whole state folder, held until the result is closed. Be brief. */
must_check int spool_lock(const struct spool *spool, struct err *e);

/* Opens an evidence folder, creating it if need be, and sets who may read it. -1 and errno. */
int spool_make_dir(const struct spool *spool, int dir, const char *name);

/* Opens an evidence file for reading and writing, with O_CREAT and flags. -1 and errno. */
int spool_make_file(const struct spool *spool, int dir, const char *name, int flags);

char *spool_bundle_path(const struct spool *spool, const char *name, const char *run);
char *spool_run_path(const struct spool *spool, const char *name);

/* Ids made on one host sort by time, also within a second. */
must_check int spool_new_id(struct run_id *id, struct err *e);
bool spool_is_id(const char *text);

/* The wall time in an id, or 0 if it is no date. */
int64_t spool_id_time(const struct run_id *id);

/* Sorted. area is one of the folders above. A folder that does not exist is empty. */
must_check int spool_guests(const struct spool *spool, const char *area, struct names *guests,
			    struct err *e);
must_check int spool_runs(const struct spool *spool, const char *name, struct names *runs,
			  struct err *e);

#define SPOOL_JOURNAL_SUFFIX ".json"
#define SPOOL_SEALED_SUFFIX ".sealed"

/* The ids of a guest's bundles that have a journal with that suffix, oldest first. */
must_check int spool_journals(const struct spool *spool, const char *name, const char *suffix,
			      struct names *runs, struct err *e);

/* Whether the bundle has a journal: it is being written, or awaits salvage. */
bool spool_is_open(const struct spool *spool, const char *name, const char *run);

/* What an open bundle's journal says, or NULL with errno set. See bundle_checkpoint. */
json_t *spool_read_journal(const struct spool *spool, const char *name, const char *run);
json_t *spool_read_sealed_journal(const struct spool *spool, const char *name, const char *run);

/* Notes the clocks, and rewrites last-sealed, an empty file that a systemd path unit can watch. */
void spool_note_seal(const struct spool *spool);

/*
 * Remembers a failed start until the next good one, so that an older bundle cannot stand in. A good
 * one notes the clocks.
 */
void spool_note_start(const struct spool *spool, const char *name, bool succeeded);
bool spool_start_failed(const struct spool *spool, const char *name);

struct bundle_ref {
	char *path;
	/* Both are "" for a bundle outside this state folder. */
	char name[NAME_LEN_MAX + 1];
	struct run_id run;
};

/* Finds a RUN argument: NAME for that guest's latest, NAME/RUN-ID, RUN-ID, or a path. */
must_check int spool_find(const struct spool *spool, const char *run, struct bundle_ref *ref,
			  struct err *e);

/* After a start that failed, NAME would find an older run, which must not stand in for that one. */
must_check int spool_check_latest(const struct spool *spool, const char *run, struct err *e);

void bundle_ref_free(struct bundle_ref *ref);
#define scoped_bundle_ref __attribute__((cleanup(bundle_ref_free)))
