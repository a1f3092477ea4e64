/* The bucket's lifecycle rules as data: what [retention] asks for, and what others do to it. */
#pragma once

#include <jansson.h>

#include "core/config/storage.h"

#define LIFECYCLE_CLASSES 5

/* One of our prefixes. A rule cannot tell raw from failed, so those two share the longer age. */
struct lifecycle_class {
	const char *name;
	const char *prefix;
	int64_t age;
	int64_t days; /* rounded up; 0 for "forever" */
	char id[48];
	bool needs_rule;   /* being kept for ever is a finding; true at first */
	bool gets_no_rule; /* age is only the least that others' rules must leave it */
	bool uneven;       /* raw and failed differ */
};

struct lifecycle {
	struct lifecycle_class classes[LIFECYCLE_CLASSES];
	bool versioned;
};

void lifecycle_derive(struct lifecycle *plan, const struct store_settings *store,
		      const struct retention *retention);

/* Parses a bucket's rules. NULL on error. Empty text has none. */
json_t *lifecycle_parse(const char *text, struct err *e);

/*
 * Sets *merged to the rules in text with ours replaced; to NULL if no rule is left. Everyone else's
 * stay byte for byte, but beside ours, one that has no Filter gets one that selects the same keys.
 * Refuses prefixes whose rules would reach other keys.
 */
must_check int lifecycle_merge(const struct lifecycle *plan, const char *text, char **merged,
			       struct err *e);

/* Fails if merging would make one of our rules shorter than it is. */
must_check int lifecycle_refuse_shorter(const struct lifecycle *plan, const char *text,
					struct err *e);

/* The least time that the rules leave any object under a prefix, or 0 if they expire none. */
int64_t lifecycle_lifetime(const json_t *rules, const char *prefix);

/* For each class { class, prefix, days, expires_after_days, rule, problems[], notes[] }. */
json_t *lifecycle_check(const struct lifecycle *plan, const json_t *rules);
