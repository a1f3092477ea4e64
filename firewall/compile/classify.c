#include "firewall/compile/classify.h"

#include <string.h>

#include "firewall/compile/terms.h"

#define HOST_MARK "_host"

/* The lookups of a tier, in order. The first four are for blocks of 16^n ports. */
enum stage {
	STAGE_PORT_BLOCKS = 4,
	STAGE_PROTOCOL = STAGE_PORT_BLOCKS,
	STAGE_ADDRESS,
	STAGE_HOST,
	STAGES,
};

enum outcome {
	OUTCOME_UNMATCHED,
	OUTCOME_DENY,
	OUTCOME_ALLOW,
	OUTCOMES,
};

struct tier {
	struct table *table;
	const struct classifier *classifier;
	uint8_t len;
	struct set *sets[STAGES][OUTCOMES];
};

bool classify_is_host_set(const char *name)
{
	return strstr(name, HOST_MARK) != NULL;
}

static enum outcome outcome_of(const struct classifier *c, const struct rule *rule)
{
	if (c->unmatched && rule_is_builtin_denial(rule))
		return OUTCOME_UNMATCHED;
	return rule->allow ? OUTCOME_ALLOW : OUTCOME_DENY;
}

static struct symbol set_name(const struct tier *tier, enum stage stage, enum outcome outcome)
{
	static const char *const outcomes[OUTCOMES] = { "builtin", "deny", "allow" };
	static const char *const names[STAGE_HOST] = { "port",      "ports16",  "ports256",
						       "ports4096", "protocol", "all" };
	const struct classifier *c = tier->classifier;

	if (stage == STAGE_HOST)
		return symbol("%s_%u" HOST_MARK "%u", c->name, tier->len, c->host_revision);
	return symbol("%s_%u_%s_%s", c->name, tier->len, names[stage], outcomes[outcome]);
}

static struct set *set_for(struct tier *tier, enum stage stage, enum outcome outcome)
{
	const struct classifier *c = tier->classifier;
	const bool counted = c->counted && outcome != OUTCOME_UNMATCHED;

	if (tier->sets[stage][outcome])
		return tier->sets[stage][outcome];
	struct key key = { { operand_prefix(c->address, tier->len) } };

	if (stage < STAGE_ADDRESS)
		key.parts[1].field = META_PROTOCOL;
	if (stage < STAGE_PORT_BLOCKS)
		key.parts[2] = operand_prefix(c->port, 16 - 4 * stage);
	tier->sets[stage][outcome] = table_set(tier->table, set_name(tier, stage, outcome),
					       counted ? SET_COUNTERS : SET_FIXED, key);
	return tier->sets[stage][outcome];
}

static void add_element(struct tier *tier, enum stage stage, const struct rule *rule,
			enum protocol protocol, uint32_t port)
{
	struct set *set = set_for(tier, stage, outcome_of(tier->classifier, rule));

	if (tier->classifier->scope == CLASSIFY_HOST && stage != STAGE_HOST)
		return;
	const struct value parts[KEY_PARTS] = {
		value_bytes(rule->prefix.base.bytes, sizeof(rule->prefix.base.bytes)),
		value_number(META_PROTOCOL, protocol_number(protocol, tier->classifier->family)),
		value_number(TARGET_PORT, port),
	};

	set_add(set, parts, set->kind == SET_COUNTERS ? rule->counter : NULL);
}

static void add_port_range(struct tier *tier, const struct rule *rule, enum protocol protocol,
			   uint32_t from, uint32_t end)
{
	while (from < end) {
		unsigned int stage = STAGE_PORT_BLOCKS - 1;

		while (from % (1U << 4 * stage) || from + (1U << 4 * stage) > end)
			stage--;
		add_element(tier, (enum stage)stage, rule, protocol, from);
		from += 1U << 4 * stage;
	}
}

static enum stage stage_without_ports(const struct rule *rule)
{
	if (rule->of_host)
		return STAGE_HOST;
	return rule->protocol == PROTOCOL_ANY ? STAGE_ADDRESS : STAGE_PROTOCOL;
}

static void add_group(struct tier *tier, const struct rule_group *group)
{
	bool settled[PROTOCOL_OTHER] = { false };

	/* What is left goes to the rules without ports, which later stages find. */
	for (size_t i = 0; i < group->span_count; i++) {
		const struct rule_span *span = &group->spans[i];

		if (span->winner->has_ports)
			add_port_range(tier, span->winner, span->protocol, span->first_port,
				       span->last_port + 1U);
	}
	for (size_t i = 0; i < group->count; i++) {
		const struct rule *rule = group->rules[i];

		if (rule->has_ports || settled[rule->protocol])
			continue;
		settled[rule->protocol] = true;
		add_element(tier, stage_without_ports(rule), rule, rule->protocol, 0);
	}
}

static struct term verdict_for(const struct classifier *c, enum outcome outcome)
{
	if (outcome == OUTCOME_UNMATCHED)
		return go_to(c->unmatched);
	return outcome == OUTCOME_ALLOW ? c->allowed : DROP;
}

static void add_lookups(const struct tier *tier, struct chain *chain)
{
	for (size_t stage = 0; stage < STAGES; stage++) {
		for (size_t outcome = OUTCOMES; outcome-- > 0;) {
			const struct set *set = tier->sets[stage][outcome];

			if (!set)
				continue;
			struct term lookup = in_set(set->key, set);

			lookup.kind = set->kind == SET_COUNTERS ? TERM_COUNT_BY : TERM_LOOKUP;
			RULE(chain, lookup, verdict_for(tier->classifier, (enum outcome)outcome));
		}
	}
}

void classify(struct table *table, struct chain *chain, const struct classifier *classifier,
	      const struct rules *rules)
{
	struct tier tier = { table, classifier };

	for (size_t i = 0; i < rules->index->group_count; i++) {
		const struct rule_group *group = &rules->index->groups[i];

		if (group->prefix.base.family != classifier->family)
			continue;
		if (group->prefix.len != tier.len) {
			add_lookups(&tier, chain);
			tier = (struct tier){ table, classifier, group->prefix.len };
		}
		add_group(&tier, group);
	}
	add_lookups(&tier, chain);
}
