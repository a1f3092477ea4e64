#include "report/tables/ignore_list.h"

#include "core/mem.h"
#include "core/text.h"

static char *place_key(const struct endpoint *p, const char *host, const char *claimed,
		       bool blocked)
{
	return text_format("place %u %d %d %d %d %s %s", p->protocol, p->port, p->inbound,
			   p->decision->forged, blocked, host, claimed ? claimed : "");
}

static char *console_key(const char *const texts[OBSERVATION_TEXTS])
{
	return text_format("console %s %s", texts[0], texts[1]);
}

static char *gateway_row_key(const struct gateway_row *p)
{
	return text_format("gateway %s %s %s %s", p->texts[GATEWAY_ROW_DECISION],
			   p->texts[GATEWAY_ROW_REASON], p->texts[GATEWAY_ROW_REMOVED],
			   p->texts[GATEWAY_ROW_NAME]);
}

/* These two free the key. */
static void learn(struct ignore_list *ignored, char *key)
{
	map_add_text(&ignored->known, key, NULL);
	free(key);
}

static bool knows(const struct ignore_list *ignored, char *key)
{
	const bool known = map_find_text(&ignored->known, key);

	free(key);
	return known;
}

/* What got through in the baseline also explains an attempt, but not the other way round. */
static void learn_place(struct ignore_list *ignored, const struct endpoint *p)
{
	const struct address_text address = ip_format(&p->address);
	const char *const hosts[] = { address.text, endpoint_true_name(p) };

	for (int blocked = decision_blocks(p->decision); blocked <= 1; blocked++) {
		for (size_t i = 0; i < ARRAY_LEN(hosts) && hosts[i]; i++) {
			learn(ignored, place_key(p, hosts[i], NULL, blocked));
			learn(ignored, place_key(p, hosts[i], p->claimed, blocked));
		}
	}
}

void ignore_list_learn(struct ignore_list *ignored, const struct tables *baseline)
{
	map_each(&baseline->names, const void, name)
		learn(ignored,
		      text_format("name %s", (const char *)map_key(&baseline->names, name)));
	tables_each_destination(baseline, const struct destination, d) {
		if (d->excuse != EXCUSE_SELF_CHECK)
			learn_place(ignored, d->place);
	}
	map_each(&baseline->observations[OBSERVATION_CONSOLE], const struct observation, s)
		learn(ignored, console_key(s->texts));
	for (size_t i = 0; i < GATEWAY_ROW_RANKS; i++) {
		map_each(&baseline->gateway_rows[i], const struct gateway_row, p)
			learn(ignored, gateway_row_key(p));
	}
}

int ignore_list_add(struct ignore_list *ignored, const char *entry, struct err *e)
{
	struct prefix prefix;

	if (text_starts(entry, "http:") || text_starts(entry, "https:") ||
	    (!strpbrk(entry, ":/") && entry[strspn(entry, "0123456789.")]))
		return domains_add(&ignored->names, entry, 1, e);
	if (prefix_parse(entry, &prefix, e) < 0)
		return -1;
	prefixes_add(&ignored->addresses, prefix);
	return 0;
}

static bool lists_name(const struct ignore_list *ignored, const char *name)
{
	return name && ignored->names.entries.count && domains_match(&ignored->names, name, NULL);
}

static bool lists_host(const struct ignore_list *ignored, const char *name)
{
	struct ip ip;

	return lists_name(ignored, name) || (ignored->addresses.count && ip_try(name, &ip) &&
					     prefixes_contain(&ignored->addresses, &ip));
}

bool ignore_list_has_name(const struct ignore_list *ignored, const char *name)
{
	return lists_host(ignored, name) ||
	       (ignored->known.count && knows(ignored, text_format("name %s", name)));
}

/* Many names share one address, so a name decides. But any name can be made to point at the LAN. */
static const char *deciding_name(const struct endpoint *p)
{
	return p->decision->built_in ? NULL : endpoint_true_name(p);
}

bool ignore_list_lists_place(const struct ignore_list *ignored, const struct endpoint *p)
{
	if (p->decision->forged || p->protocol == PROTOCOL_NUMBER_LINK)
		return false;
	if (prefixes_contain(&ignored->addresses, &p->address))
		return true;
	return lists_name(ignored, deciding_name(p)) &&
	       (!p->claimed || lists_name(ignored, p->claimed));
}

bool ignore_list_has_place(const struct ignore_list *ignored, const struct endpoint *p)
{
	const bool blocked = p->decision->action == ACTION_BLOCKED;
	const char *name = deciding_name(p);

	if (ignore_list_lists_place(ignored, p))
		return true;
	return ignored->known.count &&
	       knows(ignored,
		     place_key(p, name ? name : ip_format(&p->address).text, p->claimed, blocked));
}

static bool ignores_all(const struct ignore_list *ignored, const char *addresses)
{
	scoped_free char *list = text_copy(addresses);
	struct ip ip;

	for (char *rest = list; rest;) {
		if (!ip_try(strsep(&rest, ","), &ip) || !prefixes_contain(&ignored->addresses, &ip))
			return false;
	}
	return true;
}

/*
 * By name. But that a baseline used a name does not explain a cap that was met or a false SNI, and
 * no name explains an address in a denied range.
 */
bool ignore_list_has_row(const struct ignore_list *ignored, const struct gateway_row *p)
{
	const char *name = p->texts[GATEWAY_ROW_NAME];

	if (!*name)
		return false;
	if (ignored->known.count && knows(ignored, gateway_row_key(p)))
		return true;
	if (*p->texts[GATEWAY_ROW_REMOVED])
		return ignores_all(ignored, p->texts[GATEWAY_ROW_REMOVED]);
	if (gateway_row_is(p, GATEWAY_ROW_REASON, "denied_address"))
		return ignores_all(ignored, p->texts[GATEWAY_ROW_ADDRESS]);
	if (gateway_row_is_refused(p) && !gateway_row_is_routine(p) &&
	    !gateway_row_is(p, GATEWAY_ROW_REASON, "not_listed"))
		return domains_match(&ignored->names, name, NULL) || ignores_all(ignored, name);
	return ignore_list_has_name(ignored, name);
}

bool ignore_list_has_console(const struct ignore_list *ignored,
			     const char *const texts[OBSERVATION_TEXTS])
{
	return ignored->known.count && knows(ignored, console_key(texts));
}

void ignore_list_free(struct ignore_list *ignored)
{
	map_free(&ignored->known);
	domains_free(&ignored->names);
	prefixes_free(&ignored->addresses);
}
