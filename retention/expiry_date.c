#include "retention/expiry_date.h"

#include "core/clock.h"
#include "core/json.h"
#include "core/text.h"
#include "core/units.h"
#include "evidence/hold.h"
#include "evidence/outbox.h"

static void set_date(const struct retention *retention, struct expiry_date *s)
{
	const int64_t age = retention->ages[s->class];
	const bool early = s->replaceable && retention->local < age;
	const bool outlives_copy = s->stored && !s->replaceable && !s->awaits_notice;

	s->limit = early ? retention->local : age;
	s->goes = clock_after(s->ended, s->limit);
	TEXT_PUT(s->reason, "it ended %s%s, and %s is %s%s%s%s", clock_format_brief(s->ended).text,
		 early ? " and is stored" : "", early ? "local" : storage_class_name(s->class),
		 units_format_duration(s->limit).text,
		 outlives_copy ? "; the bucket deletes its copy sooner, at " : "",
		 outlives_copy ? clock_format_brief(s->receipt.expires).text : "",
		 s->awaits_notice ? "; it goes no sooner while its notice waits" : "");
}

struct receipt_search {
	const struct spool *spool;
	const struct store_settings *store;
};

static int require_receipt(void *context, const struct item *item, struct err *e)
{
	const struct receipt_search *search = context;
	struct receipt receipt;

	(void)e;
	return receipt_read(search->spool, search->store, item, &receipt) ? 0 : -1;
}

static bool addenda_are_stored(const struct spool *spool, const struct store_settings *store,
			       const struct item *item)
{
	return item->area != AREA_EVIDENCE ||
	       item_each_addendum(spool, item, require_receipt,
				  &(struct receipt_search){ spool, store }, ERR_IGNORED) == 0;
}

/* Why it cannot go at any date, or NULL. */
static const char *obstacle_of(const struct store_settings *store, const struct expiry_date *s)
{
	if (s->ended == NEVER)
		return "its manifest cannot be read";
	if (s->held)
		return "it is held";
	return store->endpoint && !s->stored ? "it is not stored yet" : NULL;
}

void expiry_date_read(const struct spool *spool, const struct store_settings *store,
		      const struct retention *retention, const struct item *item,
		      const json_t *manifest, struct expiry_date *s)
{
	*s = (struct expiry_date){ .class = item_class(item, manifest),
				   .ended = json_get_time(manifest, "ended", NEVER),
				   .held = hold_exists(spool, item),
				   .limit = NEVER,
				   .goes = NEVER };
	s->stored = store->endpoint && receipt_read(spool, store, item, &s->receipt) &&
		    addenda_are_stored(spool, store, item);

	const char *obstacle = obstacle_of(store, s);

	if (obstacle) {
		TEXT_PUT(s->reason, "%s", obstacle);
		return;
	}
	s->replaceable =
		s->stored && s->receipt.expires >= clock_after(s->ended, retention->ages[s->class]);
	s->awaits_notice = s->replaceable && retention->awaits_notices && outbox_needs(spool, item);
	s->replaceable &= !s->awaits_notice;
	set_date(retention, s);
}

void expiry_date_doubt(const struct retention *retention, int64_t real_end, struct expiry_date *s)
{
	if (s->replaceable &&
	    s->receipt.expires < clock_after(real_end, retention->ages[s->class])) {
		s->replaceable = false;
		set_date(retention, s);
	}
}
