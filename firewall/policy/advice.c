#include "firewall/policy/advice.h"

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "firewall/policy/gateway_lists.h"
#include "firewall/policy/list_file.h"
#include "firewall/policy/named_rules.h"
#include "firewall/policy/needs.h"

static void warn(json_t *warnings, unsigned int line, char *text)
{
	json_push(warnings, json_build("{si so}", "line", (int)line, "warning", json_text(text)));
	free(text);
}

#define WARN(warnings, line, ...) warn(warnings, line, text_format(__VA_ARGS__))

struct rule_search {
	const struct policy *policy;
	bool inbound;
	const struct rule_span *span;
	uint8_t longest; /* of the prefixes that won at this address */
	/*
	 * How far the search has come through a group's addresses. Other rules win at all of those
	 * for the ports below covered_to, so a later span that ends below it goes on from here.
	 */
	struct ip ip;
	bool more;
	enum protocol protocol;
	unsigned int covered_to;
};

/* Another rule that wins at one port wins up to the end of its own ports, so those are skipped. */
static bool wins_at(struct rule_search *s, const struct ip *ip)
{
	const struct rule_span *span = s->span;
	unsigned int port = span->first_port;

	while (port <= span->last_port) {
		const struct target target = { span->protocol, *ip, (uint16_t)port };
		const struct rule *winner = policy_decide(s->policy, &target, s->inbound).rule;

		if (winner && winner->line == span->winner->line)
			return true;
		if (winner && winner->prefix.len > s->longest)
			s->longest = winner->prefix.len;
		if (winner && !winner->has_ports)
			return false;
		port = (winner ? winner->last_port : port) + 1U;
	}
	if (port < s->covered_to)
		s->covered_to = port;
	return false;
}

/* Likewise, rules that cover one address cover the whole of the longest of their prefixes. */
static bool wins_in_span(struct rule_search *s)
{
	const struct prefix *prefix = &s->span->winner->prefix;

	if (s->protocol != s->span->protocol || s->span->last_port >= s->covered_to) {
		s->ip = prefix->base;
		s->more = true;
		s->protocol = s->span->protocol;
		s->covered_to = PORT_MAX + 1U;
	}
	while (s->more && prefix_contains(prefix, &s->ip)) {
		s->longest = prefix->len;
		if (wins_at(s, &s->ip))
			return true;
		const struct prefix covered = prefix_around(&s->ip, s->longest);

		s->more = prefix_after(&covered, &s->ip);
	}
	return false;
}

/* What was written: "any" and a host name make several rules, and a line may hold several. */
struct written {
	char text[48];
};

static struct written written_as(const struct rule *rule)
{
	struct written written;

	TEXT_PUT(written.text, "%u %s", rule->line, rule->counter);
	return written;
}

/*
 * Adds each rule that decides some packet. It can do so only in the spans that it has won from the
 * rules of its own prefix, and there only longer prefixes are left to beat.
 */
static void find_deciding(const struct policy *policy, const struct rules *rules, bool inbound,
			  struct map *deciding)
{
	for (size_t i = 0; i < rules->index->group_count; i++) {
		const struct rule_group *group = &rules->index->groups[i];
		struct rule_search search = { policy, inbound };

		if (group->prefix.base.family == IP_V6 && !policy->ipv6)
			continue;
		for (size_t k = 0; k < group->span_count; k++) {
			const struct rule_span *span = &group->spans[k];
			const struct written written = written_as(span->winner);

			search.span = span;
			if (span->winner->line && !map_find_text(deciding, written.text) &&
			    wins_in_span(&search))
				map_add_text(deciding, written.text, NULL);
		}
	}
}

/* What wins over a rule that decides nothing. One of its own prefix says most. */
static struct decision rival_of(const struct policy *policy, const struct rules *rules,
				const struct rule *rule, bool inbound)
{
	const struct target target = { rule->protocol == PROTOCOL_ANY ? PROTOCOL_TCP
								      : rule->protocol,
				       rule->prefix.base,
				       rule->has_ports ? rule->last_port : PORT_MAX };
	const struct decision decision = policy_decide(policy, &target, inbound);
	const struct rule_group *group = rules_next_group(rules, &target.ip, NULL);

	while (group->prefix.len != rule->prefix.len)
		group = rules_next_group(rules, &target.ip, group);
	const struct rule *peer = rule_group_decide(group, &target);

	if (!decision.rule || peer->line == rule->line)
		return decision;
	return (struct decision){ peer->allow, peer, peer->text };
}

static bool is_very_wide(const struct rule *rule)
{
	const bool many_ports = rule->protocol != PROTOCOL_ICMP &&
				(!rule->has_ports || rule->last_port - rule->first_port >= 1024);
	const bool v4 = rule->prefix.base.family == IP_V4;

	return rule->allow && (rule->prefix.len < (v4 ? 16 : 48) ||
			       (many_ports && rule->prefix.len <= (v4 ? 24 : 120)));
}

static void warn_of_idle_rule(json_t *warnings, const struct rule *rule, struct decision other)
{
	if (other.rule && other.rule->line)
		WARN(warnings, rule->line,
		     "'%s' can never decide anything: line %u, '%s', outranks it", rule->text,
		     other.rule->line, other.reason);
	else
		WARN(warnings, rule->line, "'%s' can never decide anything: '%s' comes first",
		     rule->text, other.reason);
}

static void advise_on_rules(const struct policy *policy, bool inbound, json_t *warnings)
{
	const struct rules *rules = inbound ? &policy->inbound : &policy->egress;
	struct map deciding = { 0 };

	find_deciding(policy, rules, inbound, &deciding);
	for (size_t i = 0, end = 0; i < rules->count && rules->items[i].line; i = end) {
		const struct rule *first = &rules->items[i];
		const struct rule *shown = first;

		for (; end < rules->count && rules->items[end].counter == first->counter; end++) {
			if (rules->items[end].prefix.base.family == IP_V4)
				shown = &rules->items[end];
		}
		if (!map_find_text(&deciding, written_as(first).text))
			warn_of_idle_rule(warnings, first, rival_of(policy, rules, shown, inbound));
		else if (is_very_wide(first))
			WARN(warnings, first->line,
			     "'%s' is a very wide pinhole; narrow its addresses or "
			     "ports if you can",
			     first->text);
	}
	map_free(&deciding);
}

static void advise_on_simulation(const struct policy *policy, json_t *warnings)
{
	const struct gateway_settings *s = &policy->gateway_settings;

	if (s->names.entries.count || s->permits.count || s->upstreams.count || s->parent.port ||
	    s->upstream_ca_file)
		WARN(warnings, s->line,
		     "mode = simulated answers every name itself, so read, write, permit, "
		     "upstream, "
		     "upstream_ca_file and parent_proxy have no effect");
	if (policy->resolvers.count)
		WARN(warnings, 0,
		     "a resolver beside the gateway lets any name carry data out through DNS");
}

/* A name that an entry covers. */
static char *name_below(const char *entry)
{
	const char *name = entry + strspn(entry, "*.");

	return text_format("%s%s", text_starts(entry, "*.") ? "x." : "", name);
}

static void advise_on_inspection(const struct gateway_settings *s, json_t *warnings)
{
	for (size_t i = 0; i < s->permits.count; i++) {
		const struct permit *permit = &s->permits.items[i];
		scoped_free char *name = name_below(permit->name);

		if (domains_match(&s->names, name, NULL) != CLASS_READ)
			WARN(warnings, permit->line,
			     "'permit = %s' adds nothing, since %s is not a read name",
			     permit->text, permit->name);
		else if (!gateway_inspects(s, name))
			WARN(warnings, permit->line,
			     "'permit = %s' holds only for plain HTTP; add %s to inspect",
			     permit->text, permit->name);
	}
	map_each(&s->inspected.entries, const void, entry) {
		const char *name = map_key(&s->inspected.entries, entry);

		if (domain_is_valid(name) && !s->audit && !domains_match(&s->names, name, NULL))
			WARN(warnings, 0,
			     "inspect names %s, which is refused; add it to read or write", name);
	}
}

static void advise_on_gateway(const struct policy *policy, json_t *warnings)
{
	const struct gateway_settings *s = &policy->gateway_settings;

	if (policy->mode == MODE_SIMULATED) {
		advise_on_simulation(policy, warnings);
		return;
	}
	if (policy->mode != MODE_CONTROLLED) {
		if (s->line)
			WARN(warnings, s->line,
			     "[gateway] has no effect unless mode = controlled or simulated");
		return;
	}
	if (!s->names.entries.count && !s->audit)
		WARN(warnings, 0, "read and write list no name, so the proxy refuses all");
	if (s->files)
		WARN(warnings, 0, "files has no effect unless mode = simulated");
	if (s->bare_line)
		WARN(warnings, s->bare_line, "in this file, '%s' " LIST_BARE_ADVICE, s->bare_word);
	map_each(&s->entry_ports, const struct entry_port, given) {
		if (gateway_settings_may_dial(s, given->port))
			continue;
		WARN(warnings, given->line,
		     "%s is refused, like any entry whose port the proxy does not use; add %u to "
		     "ports",
		     (const char *)map_key(&s->entry_ports, given), given->port);
		break;
	}
	advise_on_inspection(s, warnings);
	if (s->audit)
		WARN(warnings, 0, "audit = on lets the guest reach every public name");
	if (s->dns == DNS_ALL || policy->resolvers.count)
		WARN(warnings, 0, "%s lets any name carry data out through DNS",
		     s->dns == DNS_ALL ? "dns = all" : "a resolver beside the gateway");
}

static const struct rule *first_named(const struct rules *rules)
{
	for (size_t i = 0; i < rules->count; i++) {
		if (rules->items[i].host)
			return &rules->items[i];
	}
	return NULL;
}

static void advise_on_names(const struct policy *policy, json_t *warnings)
{
	const struct rule *named = first_named(&policy->egress);

	if (!named)
		named = first_named(&policy->inbound);
	if (named)
		WARN(warnings, named->line,
		     "host names such as %s are resolved once, at the start and at each reload; a "
		     "rule does not follow a name that moves in between",
		     named->host);
	named_rules_warn(policy, warnings);
}

static void advise_on_needs(const struct policy *policy, json_t *warnings)
{
	for (enum need need = 0; need < NEEDS; need++) {
		if (!need_is_unmet(policy, need))
			continue;
		warn(warnings, 0, need_warning(policy, need));
		json_put(json_array_get(warnings, json_array_size(warnings) - 1), "missing",
			 json_text(need_key(need)));
	}
}

json_t *advice_on(const struct policy *policy)
{
	json_t *warnings = json_build("[]");

	advise_on_needs(policy, warnings);
	advise_on_gateway(policy, warnings);
	if (policy->expected.line_with_port)
		WARN(warnings, policy->expected.line_with_port,
		     "[expected] leaves ports out, so these hosts are expected on every port");
	advise_on_names(policy, warnings);
	advise_on_rules(policy, false, warnings);
	advise_on_rules(policy, true, warnings);
	return warnings;
}
