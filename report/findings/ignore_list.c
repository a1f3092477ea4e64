#include "report/findings/ignore_list.h"

#include "core/mem.h"
#include "core/text.h"
#include "report/findings/gateway_row.h"

static char *place_key(const struct spot *p, const char *host, bool blocked)
{
	return text_format("place %u %d %u %d %d %s", p->protocol, p->port, p->inbound,
			   p->judgement->forged, blocked, host);
}

static char *console_key(const char *const texts[SIGHTING_TEXTS])
{
	return text_format("console %s %s", texts[0], texts[1]);
}

static char *passage_key(const struct passage *p)
{
	return text_format("gateway %s %s %s %s", p->texts[PASSAGE_DECISION],
			   p->texts[PASSAGE_REASON], p->texts[PASSAGE_REMOVED],
			   p->texts[PASSAGE_NAME]);
}

/* These two free the key. */
static void learn(struct aside *aside, char *key)
{
	map_add_text(&aside->known, key, NULL);
	free(key);
}

static bool knows(const struct aside *aside, char *key)
{
	const bool known = map_find_text(&aside->known, key);

	free(key);
	return known;
}

/* What got through in the baseline also explains an attempt, but not the other way round. */
static void learn_place(struct aside *aside, const struct spot *p)
{
	for (int blocked = p->judgement->action == ACTION_BLOCKED && !p->judgement->innocent;
	     blocked <= 1; blocked++) {
		learn(aside, place_key(p, ip_format(&p->address).text, blocked));
		if (p->resolved)
			learn(aside, place_key(p, p->resolved, blocked));
	}
}

void aside_learn(struct aside *aside, const struct findings *baseline)
{
	for (const void *name = map_first(&baseline->names); name; name = map_next(name))
		learn(aside, text_format("name %s", (const char *)map_key(&baseline->names, name)));
	for (size_t i = 0; i < ARRAY_LEN(baseline->destinations); i++) {
		for (const struct destination *d = map_first(&baseline->destinations[i]); d;
		     d = map_next(d))
			learn_place(aside, d->place);
	}
	for (const struct sighting *s = map_first(&baseline->sightings[SIGHTING_CONSOLE]); s;
	     s = map_next(s))
		learn(aside, console_key(s->texts));
	for (size_t i = 0; i < PASSAGE_RANKS; i++) {
		for (const struct passage *p = map_first(&baseline->passages[i]); p;
		     p = map_next(p))
			learn(aside, passage_key(p));
	}
}

int aside_ignore(struct aside *aside, const char *entry, struct err *e)
{
	struct prefix prefix;

	if (text_starts(entry, "http:") || text_starts(entry, "https:") ||
	    (!strpbrk(entry, ":/") && entry[strspn(entry, "0123456789.")]))
		return domains_add(&aside->names, entry, 1, e);
	if (prefix_parse(entry, &prefix, e) < 0)
		return -1;
	prefixes_add(&aside->addresses, prefix);
	return 0;
}

bool aside_has_name(const struct aside *aside, const char *name)
{
	struct ip ip;

	return domains_match(&aside->names, name, NULL) ||
	       (ip_try(name, &ip) && prefixes_contain(&aside->addresses, &ip)) ||
	       (aside->known.count && knows(aside, text_format("name %s", name)));
}

/* Many names share one address, so a name decides. But any name can be made to point at the LAN. */
bool aside_has_place(const struct aside *aside, const struct spot *p)
{
	const bool blocked = p->judgement->action == ACTION_BLOCKED;
	const char *name = p->judgement->built_in ? NULL : p->resolved;

	if (!p->judgement->forged && p->protocol != PROTOCOL_NUMBER_LINK &&
	    (prefixes_contain(&aside->addresses, &p->address) ||
	     (name && domains_match(&aside->names, name, NULL))))
		return true;
	return aside->known.count &&
	       knows(aside, place_key(p, name ? name : ip_format(&p->address).text, blocked));
}

static bool ignores_all(const struct aside *aside, const char *addresses)
{
	scoped_free char *list = text_copy(addresses);
	struct ip ip;

	for (char *rest = list; rest;) {
		if (!ip_try(strsep(&rest, ","), &ip) || !prefixes_contain(&aside->addresses, &ip))
			return false;
	}
	return true;
}

/*
 * By name. But that a baseline used a name does not explain a cap that was met or a false SNI, and
 * no name explains an address in a denied range.
 */
bool aside_has_passage(const struct aside *aside, const struct passage *p)
{
	const char *name = p->texts[PASSAGE_NAME];

	if (!*name)
		return false;
	if (aside->known.count && knows(aside, passage_key(p)))
		return true;
	if (*p->texts[PASSAGE_REMOVED])
		return ignores_all(aside, p->texts[PASSAGE_REMOVED]);
	if (passage_is(p, PASSAGE_REASON, "denied_address"))
		return ignores_all(aside, p->texts[PASSAGE_ADDRESS]);
	if (passage_is(p, PASSAGE_DECISION, "refused") && !passage_is_routine(p) &&
	    !passage_is(p, PASSAGE_REASON, "not_listed"))
		return domains_match(&aside->names, name, NULL) || ignores_all(aside, name);
	return aside_has_name(aside, name);
}

bool aside_has_console(const struct aside *aside, const char *const texts[SIGHTING_TEXTS])
{
	return aside->known.count && knows(aside, console_key(texts));
}

void aside_free(struct aside *aside)
{
	map_free(&aside->known);
	domains_free(&aside->names);
	prefixes_free(&aside->addresses);
}
