#include <inttypes.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/text.h"
#include "core/units.h"
#include "core/xml.h"
#include "retention/lifecycle.h"

enum reach {
	REACH_NONE,
	REACH_SOME,
	REACH_ALL,
};

/* What the rules that cover a whole prefix do to it. */
struct effect {
	int64_t days; /* the shortest; 0 for none */
	const char *rule;
	bool frees_versions;
	bool frees_parts;
};

/* Our objects have no tags. Old rules have their prefix outside any filter. */
static enum reach reach_of(const json_t *rule, const char *ours)
{
	const json_t *filter = xml_child(rule, "Filter") ? xml_child(rule, "Filter") : rule;
	const json_t *terms = xml_child(filter, "And") ? xml_child(filter, "And") : filter;
	const char *prefix =
		*xml_text(terms, "Prefix") ? xml_text(terms, "Prefix") : xml_text(rule, "Prefix");
	const bool by_size = strtoll(xml_text(terms, "ObjectSizeGreaterThan"), NULL, 10) ||
			     strtoll(xml_text(terms, "ObjectSizeLessThan"), NULL, 10);

	if (!xml_is(rule, "Rule") || !text_equal(xml_text(rule, "Status"), "Enabled") ||
	    *xml_text(xml_child(terms, "Tag"), "Key"))
		return REACH_NONE;
	if (text_starts(ours, prefix))
		return by_size ? REACH_SOME : REACH_ALL;
	return text_starts(prefix, ours) ? REACH_SOME : REACH_NONE;
}

static void say(json_t *list, char *text)
{
	json_push(list, json_text(text));
	free(text);
}

static void weigh(const struct lifecycle_class *c, const json_t *rule, struct effect *effect,
		  json_t *problems)
{
	const enum reach reach = reach_of(rule, c->prefix);
	const char *id = xml_text(rule, "ID");
	const char *date = xml_text(xml_child(rule, "Expiration"), "Date");
	const int64_t days = strtoll(xml_text(xml_child(rule, "Expiration"), "Days"), NULL, 10);
	const char *part = reach == REACH_ALL ? "it" : "some of it";

	if (reach == REACH_NONE)
		return;
	if (*date)
		say(problems, text_format("the rule '%s' expires %s from %s on, whatever its age",
					  id, part, date));
	if (days > 0 && (!c->days || days < c->days))
		say(problems,
		    text_format("the rule '%s' expires %s after %" PRId64 "d, earlier than %s", id,
				part, days, units_format_duration(c->age).text));
	if (reach != REACH_ALL)
		return;
	if (days > 0 && (!effect->days || days < effect->days)) {
		effect->days = days;
		effect->rule = id;
	}
	effect->frees_versions |=
		*xml_text(xml_child(rule, "NoncurrentVersionExpiration"), "NoncurrentDays") &&
		strtoll(xml_text(xml_child(rule, "NoncurrentVersionExpiration"),
				 "NewerNoncurrentVersions"),
			NULL, 10) == 0;
	effect->frees_parts |= xml_child(rule, "AbortIncompleteMultipartUpload") != NULL;
}

static void judge_effect(const struct lifecycle_class *c, bool versioned, struct effect effect,
			 json_t *problems, json_t *notes)
{
	if (c->days && !effect.days)
		json_push(c->needs_rule ? problems : notes,
			  json_text(c->needs_rule ? "no rule expires it"
						  : "no rule expires it, but it is empty"));
	else if (c->days && versioned && !effect.frees_versions)
		json_push(c->needs_rule ? problems : notes,
			  json_text("the bucket has versions and no rule expires the old ones, so "
				    "it is only hidden"));
	if (c->uneven && (c->days || !effect.days))
		json_push(c->days ? notes : problems,
			  json_text("a rule cannot tell raw from failed, so only 'tapwitness "
				    "cleanup --remote' meets the shorter age"));
	if (c->days && effect.days > c->days)
		json_push(notes, json_text("it is kept longer than configured"));
	if (effect.days && !effect.frees_parts && c->needs_rule)
		json_push(
			notes,
			json_text("no rule removes abandoned parts (MinIO does that without one)"));
}

static json_t *check_class(const struct lifecycle_class *c, bool versioned, const json_t *rules)
{
	json_t *problems = json_build("[]");
	json_t *notes = json_build("[]");
	struct effect effect = { 0 };

	json_each_item(xml_children(rules), n, rule)
		weigh(c, rule, &effect, problems);
	if (!c->gets_no_rule)
		judge_effect(c, versioned, effect, problems, notes);
	else if (effect.days)
		json_push(
			notes,
			json_text(
				"it should not expire, since 'audit --remote' then finds it cut"));
	return json_build(
		"{ss so so so so so so}", "class", c->name, "prefix", json_text(c->prefix), "days",
		c->days && !c->gets_no_rule ? json_integer(c->days) : json_null(),
		"expires_after_days", effect.days ? json_integer(effect.days) : json_null(), "rule",
		json_text(effect.rule), "problems", problems, "notes", notes);
}

int64_t lifecycle_lifetime(const json_t *rules, const char *prefix)
{
	int64_t shortest = NEVER;

	json_each_item(xml_children(rules), n, rule) {
		const json_t *expiration =
			reach_of(rule, prefix) == REACH_NONE ? NULL : xml_child(rule, "Expiration");
		const int64_t days = strtoll(xml_text(expiration, "Days"), NULL, 10);

		if (*xml_text(expiration, "Date"))
			shortest = SECOND;
		else if (days > 0 && days < NEVER / DAY)
			shortest = clock_sooner(shortest, days * DAY);
	}
	return shortest == NEVER ? 0 : shortest;
}

json_t *lifecycle_check(const struct lifecycle *plan, const json_t *rules)
{
	json_t *classes = json_build("[]");

	for (size_t i = 0; i < LIFECYCLE_CLASSES; i++)
		json_push(classes, check_class(&plan->classes[i], plan->versioned, rules));
	return classes;
}
