#include "retention/lifecycle.h"

#include <inttypes.h>

#include "core/buffer.h"
#include "core/clock.h"
#include "core/digest.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/xml.h"

#define ROOT "LifecycleConfiguration"
#define XMLNS "http://s3.amazonaws.com/doc/2006-03-01/"
#define MARKERS "-markers"
/* How long an overwritten or expired version stays: time to notice, and to fetch it. */
#define NONCURRENT_DAYS 7

/* The id names the prefix, so that hosts with other prefixes do not replace each other's rules. */
static struct lifecycle_class class_of(const char *name, const char *prefix, int64_t age)
{
	struct lifecycle_class c = { name, prefix, age, .needs_rule = true };

	if (age != NEVER)
		c.days = age <= DAY ? 1 : (age + DAY - 1) / DAY;
	TEXT_PUT(c.id, "tapwitness-%s-%.8s", name, digest_of(prefix, strlen(prefix)).hex);
	return c;
}

void lifecycle_derive(struct lifecycle *plan, const struct store_settings *store,
		      const struct retention *retention)
{
	const int64_t *ages = retention->ages;

	*plan = (struct lifecycle){
		{ class_of("raw", store->prefix,
			   ages[ages[CLASS_RAW] > ages[CLASS_FAILED] ? CLASS_RAW : CLASS_FAILED]),
		  class_of("export", store->export_prefix, ages[CLASS_EXPORT]),
		  class_of("samples", store->samples_prefix, retention->samples_remote),
		  class_of("index", store->index_prefix, ages[CLASS_EXPORT]),
		  class_of("ledger", store->ledger_prefix, storage_longest_age(retention)) }
	};
	plan->classes[LIFECYCLE_CLASSES - 1].gets_no_rule = true;
	plan->classes[0].uneven = ages[CLASS_RAW] != ages[CLASS_FAILED];
}

json_t *lifecycle_parse(const char *text, struct err *e)
{
	const char *source = *text ? text : "<" ROOT "/>";
	json_t *root = xml_parse(source, strlen(source), e);

	if (xml_is(root, ROOT))
		return root;
	json_decref(root);
	err_as(e, STATUS_LATER, "the store's answer is not a list of lifecycle rules");
	return NULL;
}

static void open_rule(struct buffer *xml, const struct lifecycle_class *c, const char *suffix)
{
	scoped_free char *prefix = xml_escape(c->prefix);

	buffer_format(
		xml,
		"<Rule><ID>%s%s</ID><Filter><Prefix>%s</Prefix></Filter><Status>Enabled</Status>",
		c->id, suffix, prefix);
}

/* The rule for abandoned parts has no place of its own, since MinIO refuses it alone. */
static void write_rules(struct buffer *xml, const struct lifecycle_class *c, bool versioned)
{
	open_rule(xml, c, "");
	buffer_format(xml, "<Expiration><Days>%" PRId64 "</Days></Expiration>", c->days);
	if (versioned)
		buffer_format(xml,
			      "<NoncurrentVersionExpiration><NoncurrentDays>%" PRId64
			      "</NoncurrentDays></NoncurrentVersionExpiration>",
			      c->days < NONCURRENT_DAYS ? c->days : NONCURRENT_DAYS);
	buffer_format(xml,
		      "<AbortIncompleteMultipartUpload><DaysAfterInitiation>%d</"
		      "DaysAfterInitiation></AbortIncompleteMultipartUpload></Rule>\n",
		      STORAGE_ABANDONED_DAYS);
	if (versioned) {
		open_rule(xml, c, MARKERS);
		buffer_text(xml, "<Expiration><ExpiredObjectDeleteMarker>true</"
				 "ExpiredObjectDeleteMarker></Expiration></Rule>\n");
	}
}

static bool is_ours(const struct lifecycle *plan, const char *id)
{
	for (size_t i = 0; i < LIFECYCLE_CLASSES; i++) {
		const char *own = plan->classes[i].id;

		if (text_starts(id, own) &&
		    (!id[strlen(own)] || text_equal(id + strlen(own), MARKERS)))
			return true;
	}
	return false;
}

static int check_prefix(const struct lifecycle *plan, const struct lifecycle_class *c,
			struct err *e)
{
	if (!*c->prefix)
		return err_usage(e,
				 "a rule for the empty prefix of %s would expire the whole bucket; "
				 "set one in [s3], or use 'tapwitness cleanup --remote'",
				 c->name);
	for (const struct lifecycle_class *other = plan->classes;
	     other < plan->classes + LIFECYCLE_CLASSES; other++) {
		if (other != c && text_starts(other->prefix, c->prefix) && c->age < other->age)
			return err_usage(e,
					 "the rule for %s would also expire %s, whose prefix lies "
					 "inside its own; separate them in [s3]",
					 c->name, other->name);
	}
	return 0;
}

int lifecycle_refuse_shorter(const struct lifecycle *plan, const char *text, struct err *e)
{
	scoped_json json_t *root = lifecycle_parse(text, e);

	json_each_item(xml_children(root), n, rule) {
		const int64_t days =
			strtoll(xml_text(xml_child(rule, "Expiration"), "Days"), NULL, 10);

		for (const struct lifecycle_class *c = plan->classes;
		     c < plan->classes + LIFECYCLE_CLASSES; c++) {
			if (text_equal(xml_text(rule, "ID"), c->id) && c->days && c->days < days)
				return err_as(e, STATUS_FINDING,
					      "this would cut %s from %" PRId64 "d to %" PRId64
					      "d, also for all that any host has stored; if that "
					      "is meant, give --shorten",
					      c->name, days, c->days);
		}
	}
	return root ? 0 : -1;
}

/*
 * AWS refuses a list in which one rule has a Filter and another has its Prefix directly in the
 * Rule. Ours cannot take the old form: Garage lacks it, and in it AWS refuses prefixes that
 * overlap. So the other rule's Prefix is put inside a Filter, where it selects the same keys.
 */
static int add_with_filter(struct buffer *rules, const char *text, size_t len, struct err *e)
{
	scoped_json json_t *rule = xml_parse(text, len, e);
	const json_t *prefix = xml_child(rule, "Prefix");
	/* One with neither is for the whole bucket, as is an empty Filter. */
	const json_t *place = prefix ? prefix : xml_child(rule, "Status");
	const size_t from = json_get_count(place, "from");
	const size_t to = prefix ? json_get_count(prefix, "to") : from;

	if (!rule)
		return err_wrap(e, "cannot read one of the bucket's rules");
	if (!place || xml_child(rule, "Filter"))
		buffer_format(rules, "%.*s\n", (int)len, text);
	else
		buffer_format(rules, "%.*s<Filter>%.*s</Filter>%.*s\n", (int)from, text,
			      (int)(to - from), text + from, (int)(len - to), text + to);
	return 0;
}

int lifecycle_merge(const struct lifecycle *plan, const char *text, char **merged, struct err *e)
{
	scoped_json json_t *root = lifecycle_parse(text, e);
	scoped_buffer struct buffer ours = { 0 };
	scoped_buffer struct buffer rules = { 0 };

	if (!root)
		return -1;
	for (const struct lifecycle_class *c = plan->classes; c < plan->classes + LIFECYCLE_CLASSES;
	     c++) {
		if (!c->days || c->gets_no_rule)
			continue;
		if (check_prefix(plan, c, e) < 0)
			return -1;
		write_rules(&ours, c, plan->versioned);
	}
	json_each_item(xml_children(root), n, rule) {
		const size_t from = json_get_count(rule, "from");
		const size_t len = json_get_count(rule, "to") - from;

		if (!xml_is(rule, "Rule") || is_ours(plan, xml_text(rule, "ID")))
			continue;
		if (!ours.len)
			buffer_format(&rules, "%.*s\n", (int)len, text + from);
		else if (add_with_filter(&rules, text + from, len, e) < 0)
			return -1;
	}
	if (ours.len)
		buffer_text(&rules, ours.data);
	*merged = rules.len ? text_format("<" ROOT " xmlns=\"" XMLNS "\">\n%s</" ROOT ">\n",
					  rules.data)
			    : NULL;
	return 0;
}
