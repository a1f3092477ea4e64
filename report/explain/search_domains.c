/*
 * With "search lan", a program that asks for a.example may also ask for a.example.lan. No list has
 * that name, and it does not exist. A guest could dress any attempt up like this, so the shorter
 * name must have been asked for too, and a guest has only a few search domains.
 */
#include "core/clock.h"
#include "core/mem.h"
#include "core/text.h"
#include "report/collect/gateway_row.h"
#include "report/explain/explain.h"
#include "report/tables/expectations.h"

#define SEARCH_DOMAINS_MAX 6
/* example.com.br is not example.com with "br" added. */
#define TOP_LEVEL_LEN_MAX 3

struct search {
	struct tables *tables;
	const struct policy *policy;
	struct names domains;
};

/* Whether the name is below a domain that only the operator's own servers answer for. */
static bool is_local(const struct tables *tables, const char *name)
{
	const char *domain = tables->link.domain;
	const size_t len = strlen(name);

	return !domain_is_public(name) ||
	       (*domain && len > strlen(domain) && text_ends(name, domain) &&
		name[len - strlen(domain) - 1] == '.');
}

static bool is_known(const struct search *s, const char *base, bool in_local_domain)
{
	/* systemd's name for the router. */
	if (text_equal(base, "_gateway"))
		return true;
	if (!strchr(base, '.'))
		return in_local_domain && map_find_text(&s->tables->link.own_names, base);
	if (map_find_text(&s->tables->names, base))
		return true;
	return in_local_domain &&
	       (domains_match(&s->policy->gateway_settings.names, base, NULL) ||
		ignore_list_has_name(expectations_at(s->tables->expected, NEVER - 1), base));
}

static bool take_domain(struct search *s, const char *domain)
{
	if (!names_has(&s->domains, domain) && s->domains.count < SEARCH_DOMAINS_MAX)
		names_add(&s->domains, domain);
	return names_has(&s->domains, domain);
}

/* From the right, so that the shortest domain is the one that counts. */
static bool has_search_domain(struct search *s, const char *name)
{
	const bool in_local_domain = is_local(s->tables, name);
	scoped_free char *base = text_copy(name);

	for (char *dot; (dot = strrchr(base, '.'));) {
		const char *domain = name + (dot + 1 - base);

		*dot = '\0';
		if ((in_local_domain || strlen(domain) > TOP_LEVEL_LEN_MAX) &&
		    is_known(s, base, in_local_domain))
			return take_domain(s, domain);
	}
	return false;
}

static struct naming *searched(const struct tables *tables, const char *name)
{
	struct naming *naming = map_find_text(&tables->names, name);

	return naming && naming->searched ? naming : NULL;
}

/* One that went to a public server stays a new name, since that server has read it. */
static void excuse_rows(struct tables *tables)
{
	map_each(&tables->gateway_rows[GATEWAY_ROWS_REFUSED], struct gateway_row, row) {
		struct naming *naming = searched(tables, row->texts[GATEWAY_ROW_NAME]);

		if (!naming || !gateway_row_is(row, GATEWAY_ROW_KIND, "dns") ||
		    !gateway_row_is(row, GATEWAY_ROW_REASON, "not_listed"))
			continue;
		gateway_row_excuse(tables, row, EXCUSE_SEARCH_DOMAIN);
		naming->sought = false;
	}
	for (size_t kind = OBSERVATION_QUESTION; kind <= OBSERVATION_ANSWER; kind++) {
		map_each(&tables->observations[kind], struct observation, o) {
			struct naming *naming = searched(tables, o->texts[0]);

			if (!naming || !o->destination || o->excuse)
				continue;
			o->excuse = EXCUSE_SEARCH_DOMAIN;
			naming->sought &= !is_local(tables, o->texts[0]) &&
					  !decision_blocks(o->destination->place->decision);
		}
	}
}

void explain_search_domains(struct tables *tables, const struct policy *policy)
{
	struct search s = { tables, policy };

	map_each(&tables->names, struct naming, naming) {
		const char *name = map_key(&tables->names, naming);

		naming->searched = naming->listed && !naming->answered &&
				   !text_ends(name, ".arpa") && has_search_domain(&s, name);
	}
	if (s.domains.count)
		excuse_rows(tables);
	names_free(&s.domains);
}
