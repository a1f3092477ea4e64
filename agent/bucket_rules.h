/* The lifecycle rules that a bucket has, read from the store and held against [retention]. */
#pragma once

#include "retention/lifecycle.h"
#include "upload/s3/store.h"

struct bucket_rules {
	struct lifecycle plan;
	struct reply reply;
	const char *text; /* inside reply, or "" */
};

/* Not being able to look is STATUS_LATER. Free rules either way. */
must_check int bucket_rules_read(struct bucket_rules *rules, struct store *store,
				 const struct retention *retention, struct err *e);

/* As lifecycle_check, or NULL. All but bundles need a rule only once there are some. */
json_t *bucket_rules_check(struct bucket_rules *rules, struct store *store, struct err *e);

/* Fills in an upload's lifetimes if the rules can be read at once; not every uploader may. */
void bucket_rules_check_once(const struct store_settings *settings, int64_t lifetimes[AREAS]);

void bucket_rules_free(struct bucket_rules *rules);
#define scoped_bucket_rules __attribute__((cleanup(bucket_rules_free)))
