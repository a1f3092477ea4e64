/*
 * Names that carry data, and names that a program made up. Content networks use long and random
 * names too, but a program that looks one of those up goes on to connect to it.
 */
#include <ctype.h>

#include "core/mem.h"
#include "core/ports.h"
#include "core/text.h"
#include "report/findings/detect.h"

#define ENCODED_LEN_MIN 20
#define ENCODED_CHANGES_MIN 4 /* between letters and digits */
#define LABEL_LEN_ODD 40
#define MANY_NAMES_MIN 10
#define MANY_BYTES_MIN 500
#define MANY_AVERAGE_MIN 16
#define MADE_UP_LEN_MIN 8
#define MADE_UP_NAMES_MIN 3
#define MADE_UP_DOMAINS_MIN 5
#define UNRESOLVED_DOMAINS_MIN 10
#define UNRESOLVED_NAMES_MIN 20
#define NAME_SHOWN 100

/* The names below one domain that led to no connection. The key is the domain. */
struct domain {
	const char *example;
	size_t names;
	size_t bytes;
	bool encoded;
	struct frames_cited *cited; /* once it is a finding */
};

struct odd_names {
	struct findings *findings;
	struct map connected; /* the names that led somewhere */
	struct map counted;
	struct map domains;
};

/* Its last two labels, or three as in example.co.uk. */
static const char *domain_of(const char *name)
{
	const char *starts[3] = { name, name, name };

	for (const char *dot = name; (dot = strchr(dot, '.'));) {
		starts[2] = starts[1];
		starts[1] = starts[0];
		starts[0] = ++dot;
	}
	return strlen(starts[0]) == 2 && strlen(starts[1]) <= strlen("com.au") ? starts[2]
									       : starts[1];
}

static size_t count_changes(const char *label, size_t len)
{
	size_t changes = 0;

	for (size_t i = 1; i < len; i++)
		changes += label[i] != '-' && label[i - 1] != '-' &&
			   !isdigit((uint8_t)label[i]) != !isdigit((uint8_t)label[i - 1]);
	return changes;
}

static bool looks_encoded(const char *label, size_t len)
{
	return len >= LABEL_LEN_ODD ||
	       (len >= ENCODED_LEN_MIN && count_changes(label, len) >= ENCODED_CHANGES_MIN);
}

/* Words have vowels, and keep their digits in one place. */
static bool looks_made_up(const char *label, size_t len)
{
	size_t vowels = 0;

	for (size_t i = 0; i < len; i++)
		vowels += strchr("aeiou", label[i]) != NULL;
	return len >= MADE_UP_LEN_MIN && (vowels * 4 < len || count_changes(label, len) >= 3);
}

/* Looks at the labels that start before end. */
static bool has_label(const char *name, const char *end, bool (*looks)(const char *, size_t))
{
	for (const char *label = name; label < end; label += strcspn(label, ".") + 1) {
		if (!text_starts(label, "xn--") && looks(label, strcspn(label, ".")))
			return true;
	}
	return false;
}

/* NULL unless the guest asked a resolver for a public name, and did nothing else with it. */
static const struct naming *unused_name(const struct odd_names *n, const struct observation *o)
{
	const struct tables *tables = n->findings->tables;
	const char *name = o->texts[0];

	if (!o->destination || o->destination->place->noise || o->seen.ignored ||
	    (o->excuse && o->excuse != EXCUSE_SEARCH_DOMAIN) || !domain_is_public(name) ||
	    map_find_text(&n->connected, name))
		return NULL;

	const struct naming *naming = map_find_text(&tables->names, name);

	return naming && (!naming->searched || naming->sought) ? naming : NULL;
}

static bool is_first_sight(struct odd_names *n, const struct naming *naming)
{
	bool fresh;

	map_add(&n->counted, &naming, sizeof(naming), &fresh);
	return fresh;
}

static void count_name(struct odd_names *n, const char *name)
{
	const char *domain = domain_of(name);
	struct domain *d = map_add_text(&n->domains, domain, NULL);
	const bool encoded = has_label(name, domain, looks_encoded);

	if (!d->example || (encoded && !d->encoded))
		d->example = name;
	d->encoded |= encoded;
	d->names++;
	d->bytes += (size_t)(domain - name);
}

static bool is_tunnel(const struct domain *d)
{
	return d->encoded || (d->names >= MANY_NAMES_MIN && d->bytes >= MANY_BYTES_MIN &&
			      d->bytes >= MANY_AVERAGE_MIN * d->names);
}

static const char *end_of(const char *name)
{
	return name + (strlen(name) > NAME_SHOWN ? strlen(name) - NAME_SHOWN : 0);
}

static void say_tunnel(struct odd_names *n, struct domain *d)
{
	const char *domain = map_key(&n->domains, d);
	const char *example = end_of(d->example);
	scoped_free char *many = text_format("%zu DNS names below %s, such as", d->names, domain);

	findings_add(n->findings,
		     &(struct finding){ FINDING_DNS_TUNNEL, d->cited, NULL, domain, domain },
		     "%s what looks like data in %s %s%s",
		     d->cited->passed ? "sent" : "tried to send",
		     text_agreeing(d->names, "the DNS name", many),
		     example == d->example ? "" : "...", example);
	free(d->cited);
}

static void find_tunnels(struct odd_names *n)
{
	const struct map *questions = &n->findings->tables->observations[OBSERVATION_QUESTION];

	map_each(questions, const struct observation, o) {
		const struct naming *naming = unused_name(n, o);

		if (naming && is_first_sight(n, naming))
			count_name(n, o->texts[0]);
	}
	map_each(questions, const struct observation, o) {
		struct domain *d = unused_name(n, o)
					   ? map_find_text(&n->domains, domain_of(o->texts[0]))
					   : NULL;

		if (!d || !is_tunnel(d))
			continue;
		d->cited = d->cited ? d->cited : mem_zeroed(1, sizeof(*d->cited));
		if (!d->encoded || has_label(o->texts[0], domain_of(o->texts[0]), looks_encoded))
			cite_observation(d->cited, o);
	}
	map_each(&n->domains, struct domain, d) {
		if (d->cited)
			say_tunnel(n, d);
	}
}

static void find_unresolved(struct odd_names *n)
{
	struct frames_cited cited = { 0 };
	struct map domains = { 0 };
	const char *example = NULL;
	size_t made_up = 0;

	map_free(&n->counted);
	map_each(&n->findings->tables->observations[OBSERVATION_QUESTION], const struct observation,
		 o) {
		const struct naming *naming = unused_name(n, o);
		const char *name = o->texts[0];

		if (!naming || !naming->denied || naming->answered || naming->searched ||
		    *name == '_' || is_tunnel(map_find_text(&n->domains, domain_of(name))) ||
		    !is_first_sight(n, naming))
			continue;

		const bool odd = has_label(name, strrchr(name, '.'), looks_made_up);

		if (!example || (odd && !made_up))
			example = name;
		made_up += odd;
		map_add_text(&domains, domain_of(name), NULL);
		cite_observation(&cited, o);
	}
	if (example && (made_up >= MADE_UP_NAMES_MIN || domains.count >= UNRESOLVED_DOMAINS_MIN ||
			n->counted.count >= UNRESOLVED_NAMES_MIN))
		findings_add(n->findings, &(struct finding){ FINDING_UNRESOLVED_NAMES, &cited },
			     "asked for %zu names that do not exist, such as %s", n->counted.count,
			     end_of(example));
	map_free(&domains);
}

/* In a simulation every name exists, so only its look can tell. */
static void find_made_up(struct odd_names *n)
{
	struct frames_cited cited = { 0 };
	struct map domains = { 0 };
	const char *example = NULL;
	size_t unused = 0;

	map_each(&n->findings->tables->observations[OBSERVATION_QUESTION], const struct observation,
		 o) {
		const char *domain = domain_of(o->texts[0]);
		bool fresh;

		if (!findings_may_cite(n->findings, o->destination) ||
		    !o->destination->place->decision->simulated || o->seen.ignored || o->excuse ||
		    !domain_is_public(o->texts[0]) || !has_label(domain, domain + 1, looks_made_up))
			continue;
		map_add_text(&domains, domain, &fresh);
		unused += fresh && unused_name(n, o);
		example = example ? example : o->texts[0];
		cite_observation(&cited, o);
	}
	if (example && (unused >= MADE_UP_NAMES_MIN || domains.count >= MADE_UP_DOMAINS_MIN))
		findings_add(n->findings, &(struct finding){ FINDING_UNRESOLVED_NAMES, &cited },
			     "asked for %zu domains that look made up, such as %s", domains.count,
			     end_of(example));
	map_free(&domains);
}

void detect_odd_names(struct findings *f)
{
	struct odd_names n = { f, .domains = { sizeof(struct domain) } };

	tables_each_destination(f->tables, const struct destination, d) {
		const char *name = endpoint_true_name(d->place);

		if (name && d->place->port != PORT_DNS)
			map_add_text(&n.connected, name, NULL);
	}
	find_tunnels(&n);
	find_unresolved(&n);
	find_made_up(&n);
	map_free(&n.connected);
	map_free(&n.counted);
	map_free(&n.domains);
}
