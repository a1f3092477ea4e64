#include "firewall/compile/classify.h"

#include <string.h>

#include "firewall/compile/terms.h"

/* The lookups of a tier, in order. The first four are for blocks of 16^n ports. */
enum stage {
	STAGE_PORT_BLOCKS = 4,
	STAGE_PROTOCOL = STAGE_PORT_BLOCKS,
	STAGE_ADDRESS,
	STAGES,
};

struct tier {
	struct table *table;
	const struct classifier *classifier;
	uint8_t len;
	struct set *sets[STAGES][2]; /* deny, allow */
};

/* The rules of one prefix, best first. */
struct group {
	const struct rule **rules;
	size_t count;
};

static int by_prefix_then_rank(const void *left, const void *right)
{
	const struct rule *a = *(const struct rule *const *)left;
	const struct rule *b = *(const struct rule *const *)right;
	const int order = prefix_compare(&a->prefix, &b->prefix);

	return order ? order : rule_outranks(b, a) - rule_outranks(a, b);
}

static int by_number(const void *a, const void *b)
{
	return (int)*(const uint32_t *)a - (int)*(const uint32_t *)b;
}

static struct set *set_for(struct tier *tier, enum stage stage, bool allow)
{
	static const char *const names[STAGES] = { "port",      "ports16",  "ports256",
						   "ports4096", "protocol", "all" };
	const struct classifier *c = tier->classifier;
	struct key key = { { operand_prefix(c->address, tier->len) } };

	if (tier->sets[stage][allow])
		return tier->sets[stage][allow];
	if (stage < STAGE_ADDRESS)
		key.parts[1].field = META_PROTOCOL;
	if (stage < STAGE_PORT_BLOCKS)
		key.parts[2] = operand_prefix(c->port, 16 - 4 * stage);
	tier->sets[stage][allow] = table_set(
		tier->table,
		symbol("%s_%u_%s_%s", c->name, tier->len, names[stage], allow ? "allow" : "deny"),
		c->counted ? SET_COUNTERS : SET_FIXED, key);
	return tier->sets[stage][allow];
}

static void add_element(struct tier *tier, enum stage stage, const struct rule *rule,
			enum protocol protocol, uint32_t port)
{
	const struct value parts[KEY_PARTS] = {
		value_bytes(rule->prefix.base.bytes, sizeof(rule->prefix.base.bytes)),
		value_number(META_PROTOCOL, protocol_number(protocol, tier->classifier->family)),
		value_number(TARGET_PORT, port),
	};

	set_add(set_for(tier, stage, rule->allow), parts,
		tier->classifier->counted ? rule->counter : NULL);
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

static bool covers(const struct rule *rule, enum protocol protocol)
{
	return rule->protocol == PROTOCOL_ANY || rule->protocol == protocol;
}

/* The sorted, distinct ports at which a rule of the group starts or has just ended. */
static size_t find_edges(const struct group *group, uint32_t *edges)
{
	size_t count = 0;
	size_t kept = 0;

	for (size_t i = 0; i < group->count; i++) {
		edges[count++] = group->rules[i]->first_port;
		edges[count++] =
			group->rules[i]->has_ports ? group->rules[i]->last_port + 1U : PORT_MAX + 1;
	}
	qsort(edges, count, sizeof(*edges), by_number);
	for (size_t i = 0; i < count; i++) {
		if (!kept || edges[kept - 1] != edges[i])
			edges[kept++] = edges[i];
	}
	return kept;
}

static void add_ports(struct tier *tier, const struct group *group, enum protocol protocol)
{
	scoped_free uint32_t *edges = mem_zeroed(2 * group->count, sizeof(*edges));
	const size_t count = find_edges(group, edges);
	scoped_free const struct rule **winners = mem_zeroed(count, sizeof(*winners));

	for (size_t i = 0; i < group->count; i++) {
		const struct rule *rule = group->rules[i];
		const uint32_t first = rule->first_port;
		const uint32_t *edge = bsearch(&first, edges, count, sizeof(*edges), by_number);

		if (!covers(rule, protocol))
			continue;
		/* All that is left goes to this rule, which a later stage finds. */
		if (!rule->has_ports)
			break;
		for (size_t k = (size_t)(edge - edges); edges[k] <= rule->last_port; k++)
			winners[k] = winners[k] ? winners[k] : rule;
	}
	for (size_t from = 0, to = 1; to < count; to++) {
		if (to + 1 < count && winners[to] == winners[from])
			continue;
		if (winners[from])
			add_port_range(tier, winners[from], protocol, edges[from], edges[to]);
		from = to;
	}
}

static void add_group(struct tier *tier, const struct group *group)
{
	bool settled[PROTOCOL_OTHER] = { false };

	add_ports(tier, group, PROTOCOL_TCP);
	add_ports(tier, group, PROTOCOL_UDP);
	for (size_t i = 0; i < group->count; i++) {
		const struct rule *rule = group->rules[i];

		if (rule->has_ports || settled[rule->protocol])
			continue;
		settled[rule->protocol] = true;
		add_element(tier, rule->protocol == PROTOCOL_ANY ? STAGE_ADDRESS : STAGE_PROTOCOL,
			    rule, rule->protocol, 0);
	}
}

static void add_lookups(const struct tier *tier, struct chain *chain)
{
	for (size_t stage = 0; stage < STAGES; stage++) {
		for (size_t allow = 2; allow-- > 0;) {
			const struct set *set = tier->sets[stage][allow];

			if (!set)
				continue;
			struct term lookup = in_set(set->key, set);

			lookup.kind = tier->classifier->counted ? TERM_COUNT_BY : TERM_LOOKUP;
			RULE(chain, lookup, allow ? tier->classifier->allowed : DROP);
		}
	}
}

void classify(struct table *table, struct chain *chain, const struct classifier *classifier,
	      const struct rules *rules)
{
	scoped_free const struct rule **sorted = mem_zeroed(rules->count, sizeof(*sorted));
	struct tier tier = { 0 };
	size_t count = 0;

	for (size_t i = 0; i < rules->count; i++) {
		if (rules->items[i].prefix.base.family == classifier->family)
			sorted[count++] = &rules->items[i];
	}
	qsort(sorted, count, sizeof(*sorted), by_prefix_then_rank);
	for (size_t start = 0, end = 0; start < count; start = end) {
		const struct prefix *prefix = &sorted[start]->prefix;

		while (end < count && prefix_compare(&sorted[end]->prefix, prefix) == 0)
			end++;
		if (start == 0 || prefix->len != tier.len)
			tier = (struct tier){ .table = table,
					      .classifier = classifier,
					      .len = prefix->len };
		add_group(&tier, &(struct group){ sorted + start, end - start });
		if (end == count || sorted[end]->prefix.len != tier.len)
			add_lookups(&tier, chain);
	}
}
