/*
 * How jobs have ended: jobs/history/PROFILE/, with a note for each sample in done/ or failed/, and
 * the latest refusals in one file. The bundles are the evidence; this is for `job list` and
 * duplicates.
 */
#pragma once

#include "core/digest.h"
#include "evidence/spool.h"

#define HISTORY_FAILED_MAX 1000
#define HISTORY_REFUSALS_MAX 20

/* What `job list` shows of a job: { profile, state, sample_sha256, time, run, verdict, error }. */
json_t *history_entry(const char *profile, const char *state, const char *sample, int64_t time);

/* Opens the profile's folder, making it if need be. -1 with e set. */
must_check int history_open(const struct spool *spool, const char *profile, struct err *e);

/* For an entry that is "done" or "failed". It replaces the sample's last one of that state. */
must_check int history_add(const struct spool *spool, const json_t *entry, struct err *e);

bool history_has_done(const struct spool *spool, const char *profile, const char *sample,
		      const struct digest *fingerprint);

/* For entries that are "refused", of which the latest are kept. */
must_check int history_add_refusals(const struct spool *spool, const char *profile, json_t *entries,
				    struct err *e);

/* Removes what is older than age, and the oldest failures past their limit. */
must_check int history_prune(const struct spool *spool, const char *profile, int64_t age,
			     struct err *e);

typedef void history_visitor(void *context, const json_t *entry);

/* Each state in turn, oldest first. */
must_check int history_each(const struct spool *spool, const char *profile, history_visitor *visit,
			    void *context, struct err *e);
