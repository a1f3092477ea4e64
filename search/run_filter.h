/* Which runs a search or a listing is about. */
#pragma once

#include "evidence/item.h"

/* A run counts if any of its time lies from since to until. An empty list lets all pass. */
struct run_filter {
	int64_t since;       /* or 0 */
	int64_t until;       /* or NEVER */
	struct names guests; /* globs */
	struct names verdicts;
};

/*
 * Reads a date, a time in RFC 3339, or an age such as 7d. With is_end, a date means the end of that
 * day. Errors have STATUS_USAGE.
 */
must_check int run_filter_parse_time(const char *text, bool is_end, int64_t *time, struct err *e);

bool run_filter_takes_guest(const struct run_filter *filter, const char *name);

/* By what its name and id tell, and a time by which it had ended, which is NEVER if unknown. */
bool run_filter_takes(const struct run_filter *filter, const struct item *run, int64_t ended);

bool run_filter_takes_verdict(const struct run_filter *filter, const char *verdict);

void run_filter_free(struct run_filter *filter);
#define scoped_run_filter __attribute__((cleanup(run_filter_free)))
