#include "agent/bucket_rules.h"

#include "core/clock.h"
#include "core/json.h"
#include "upload/s3/bucket.h"
#include "upload/s3/listing.h"

int bucket_rules_read(struct bucket_rules *rules, struct store *store,
		      const struct retention *retention, struct err *e)
{
	const int present = bucket_read_lifecycle(store, &rules->reply, e);
	const int versioned = present < 0 ? -1 : bucket_is_versioned(store, e);

	lifecycle_derive(&rules->plan, store->settings, retention);
	rules->plan.versioned = versioned > 0;
	rules->text = present > 0 ? rules->reply.text.data : "";
	return versioned < 0 ? -1 : 0;
}

json_t *bucket_rules_check(struct bucket_rules *rules, struct store *store, struct err *e)
{
	scoped_json json_t *parsed = lifecycle_parse(rules->text, e);

	for (size_t i = 1; parsed && i < LIFECYCLE_CLASSES; i++)
		rules->plan.classes[i].needs_rule =
			listing_has_any(store, rules->plan.classes[i].prefix, ERR_IGNORED) != 0;
	return parsed ? lifecycle_check(&rules->plan, parsed) : NULL;
}

/* On a connection of its own, so that a refusal halts nothing else. */
void bucket_rules_check_once(const struct store_settings *settings, int64_t lifetimes[AREAS])
{
	struct store_settings quick = *settings;
	scoped_store struct store store = { 0 };
	scoped_reply struct reply reply = { 0 };

	quick.timeout = clock_sooner(quick.timeout, 3 * SECOND);
	quick.parallel = 1;
	if (store_open(&store, &quick, ERR_IGNORED) < 0 ||
	    bucket_read_lifecycle(&store, &reply, ERR_IGNORED) <= 0)
		return;

	scoped_json json_t *rules = lifecycle_parse(reply.text.data, ERR_IGNORED);

	for (size_t area = 0; area < AREAS; area++)
		lifetimes[area] = lifecycle_lifetime(rules, store_prefix(&store, (enum area)area));
}

void bucket_rules_free(struct bucket_rules *rules)
{
	reply_free(&rules->reply);
}
