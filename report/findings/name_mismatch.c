/*
 * An address serves many names, so a rule that opens it for one opens it for all. The guest says in
 * SNI or Host which it is after.
 */
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "report/findings/detect.h"
#include "report/tables/naming.h"

/* With Encrypted Client Hello, all of one provider's sites show this name. */
#define ECH_COVER_NAME "cloudflare-ech.com"

/* Whether a pinhole of that name was open for the address. */
static bool has_pinhole(const struct findings *f, const char *name, const struct ip *address)
{
	json_each_item(json_object_get(json_object_get(f->manifest, "policy"), "history"), i,
		       entry) {
		json_each_item(json_object_get(json_object_get(entry, "resolved"), name), k, text) {
			struct ip ip;

			if (ip_parse(json_as_text(text), &ip, ERR_IGNORED) == 0 &&
			    ip_equal(&ip, address))
				return true;
		}
	}
	return false;
}

/* As "mirror" is for "mirror.corp.example". */
static bool is_short_for(const char *name, const char *whole)
{
	return !strchr(name, '.') && text_starts(whole, name) && whole[strlen(name)] == '.';
}

static bool differs_from_dns(const struct findings *f, const struct naming *naming,
			     const char *name, const struct endpoint *p)
{
	if (!p->resolved || naming_resolved_to(f->tables, name, &p->address) ||
	    is_short_for(name, p->resolved) || text_equal(name, ECH_COVER_NAME))
		return false;
	/* A resolver library may follow an alias by itself, and remember it across a rollover. */
	return !naming->aliased && (naming->answered || !f->manifest || !findings_begin_midway(f));
}

static void check(struct findings *f, const struct observation *o)
{
	const struct destination *d = o->destination;
	const char *name = o->texts[0];
	const struct naming *naming = map_find_text(&f->tables->names, name);
	const char *field = o->kind == OBSERVATION_TLS ? "SNI" : "Host";
	struct frames_cited cited = { 0 };
	struct rule_text pinhole;
	struct ip ip;

	if (!naming || (ip_try(name, &ip) && ip_equal(&ip, &d->place->address)))
		return;

	scoped_free char *subject = text_format("%s %s", name, host_subject_of(d).text);
	const struct finding finding = { FINDING_NAME_MISMATCH, &cited, d, name, subject };

	cite_observation(&cited, o);
	if (pinhole_of(d, &pinhole) && pinhole.place == PLACE_NAME) {
		if (!text_equal(name, pinhole.host) && !is_short_for(name, pinhole.host) &&
		    !has_pinhole(f, name, &d->place->address))
			findings_add(f, &finding, "named %.200s in %s on the pinhole for %s", name,
				     field, pinhole.host);
	} else if (naming->listed && differs_from_dns(f, naming, name, d->place)) {
		findings_add(f, &finding, "named %.200s in %s on a connection to %s", name, field,
			     host_text_of(d).text);
	}
}

static void check_gateway(struct findings *f, const struct gateway_row *row, const char *field)
{
	const char *name = row->texts[GATEWAY_ROW_NAME];
	struct frames_cited cited = { 0 };

	cite(&cited, &row->seen, false);
	findings_add(f, &(struct finding){ FINDING_NAME_MISMATCH, &cited, NULL, name, name },
		     "asked the gateway for %s, and then did not name it in %s", name, field);
}

void detect_name_mismatches(struct findings *f)
{
	for (size_t kind = OBSERVATION_TLS; kind <= OBSERVATION_HTTP; kind++) {
		map_each(&f->tables->observations[kind], const struct observation, o) {
			if (findings_may_cite(f, o->destination) &&
			    !o->destination->place->proxied &&
			    !endpoint_goes_by_name(o->destination->place) &&
			    !endpoint_is_gateway(o->destination->place))
				check(f, o);
		}
	}
	map_each(&f->tables->gateway_rows[GATEWAY_ROWS_REFUSED], const struct gateway_row, row) {
		if (!row->seen.ignored && gateway_row_is(row, GATEWAY_ROW_REASON, "sni"))
			check_gateway(f, row, "SNI");
		if (!row->seen.ignored && gateway_row_is(row, GATEWAY_ROW_REASON, "fronting"))
			check_gateway(f, row, "Host");
	}
}
