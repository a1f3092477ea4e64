#include "firewall/policy/rule_index.h"

#include "core/mem.h"

/* Of two rules that are the same, the earlier decides. */
static int by_prefix_then_rank(const void *left, const void *right)
{
	const struct rule *a = *(const struct rule *const *)left;
	const struct rule *b = *(const struct rule *const *)right;
	int order = prefix_compare(&a->prefix, &b->prefix);

	if (!order)
		order = rule_outranks(b, a) - rule_outranks(a, b);
	return order ? order : COMPARE(a, b);
}

static int by_number(const void *a, const void *b)
{
	return COMPARE(*(const uint32_t *)a, *(const uint32_t *)b);
}

static uint32_t ports_start(const struct rule *rule)
{
	return rule->has_ports ? rule->first_port : 0;
}

static uint32_t ports_end(const struct rule *rule)
{
	return (rule->has_ports ? rule->last_port : PORT_MAX) + 1U;
}

/* The sorted, distinct ports at which a rule of the group starts or has just ended. */
static size_t find_edges(const struct rule_group *group, uint32_t *edges)
{
	size_t count = 0;
	size_t kept = 0;

	for (size_t i = 0; i < group->count; i++) {
		edges[count++] = ports_start(group->rules[i]);
		edges[count++] = ports_end(group->rules[i]);
	}
	qsort(edges, count, sizeof(*edges), by_number);
	for (size_t i = 0; i < count; i++) {
		if (!kept || edges[kept - 1] != edges[i])
			edges[kept++] = edges[i];
	}
	return kept;
}

/* The ports from one edge up to the next. */
struct piece {
	const struct rule *winner;
	size_t next; /* once it has a winner: no piece between the two is free */
};

/* Shortens the way as it goes, so that nested ranges do not cross the same pieces again. */
static size_t next_free(struct piece *pieces, size_t from)
{
	size_t found = from;

	while (pieces[found].winner)
		found = pieces[found].next;
	while (from != found) {
		const size_t next = pieces[from].next;

		pieces[from].next = found;
		from = next;
	}
	return found;
}

static bool covers(const struct rule *rule, enum protocol protocol)
{
	return (rule->protocol == PROTOCOL_ANY || rule->protocol == protocol) &&
	       (!rule->has_ports || protocol <= PROTOCOL_UDP);
}

/* Each rule in turn takes those of its pieces that no better one has. The last stays free. */
static void add_spans(struct rule_group *group, enum protocol protocol, const uint32_t *edges,
		      size_t count)
{
	scoped_free struct piece *pieces = mem_zeroed(count, sizeof(*pieces));

	for (size_t i = 0; i < group->count; i++) {
		const struct rule *rule = group->rules[i];
		const uint32_t start = ports_start(rule);
		const uint32_t *edge = bsearch(&start, edges, count, sizeof(*edges), by_number);

		if (!covers(rule, protocol))
			continue;
		for (size_t k = next_free(pieces, (size_t)(edge - edges));
		     edges[k] < ports_end(rule); k = next_free(pieces, k))
			pieces[k] = (struct piece){ rule, k + 1 };
	}
	for (size_t from = 0, to = 1; to < count; to++) {
		if (pieces[to].winner == pieces[from].winner)
			continue;
		if (pieces[from].winner)
			APPEND(group->spans, group->span_count,
			       (struct rule_span){ pieces[from].winner, protocol,
						   (uint16_t)edges[from],
						   (uint16_t)(edges[to] - 1) });
		from = to;
	}
}

static void settle(struct rule_group *group)
{
	scoped_free uint32_t *edges = mem_zeroed(2 * group->count, sizeof(*edges));
	const size_t count = find_edges(group, edges);

	for (enum protocol protocol = PROTOCOL_TCP; protocol <= PROTOCOL_OTHER; protocol++)
		add_spans(group, protocol, edges, count);
}

void rules_index(struct rules *rules)
{
	struct rule_index *index = mem_zeroed(1, sizeof(*index));
	const struct rule **sorted = mem_zeroed(rules->count, sizeof(*sorted));

	for (size_t i = 0; i < rules->count; i++)
		sorted[i] = &rules->items[i];
	SORT(sorted, rules->count, by_prefix_then_rank);
	for (size_t start = 0, end = 0; start < rules->count; start = end) {
		const struct prefix *prefix = &sorted[start]->prefix;

		while (end < rules->count && prefix_compare(&sorted[end]->prefix, prefix) == 0)
			end++;
		APPEND(index->groups, index->group_count,
		       (struct rule_group){ *prefix, sorted + start, end - start });
		settle(&index->groups[index->group_count - 1]);
		index->has_length[prefix->base.family][prefix->len] = true;
	}
	index->sorted = sorted;
	rules->index = index;
}

void rules_truncate(struct rules *rules, size_t count)
{
	if (rules->index) {
		for (size_t i = 0; i < rules->index->group_count; i++)
			free(rules->index->groups[i].spans);
		free(rules->index->groups);
		free(rules->index->sorted);
	}
	free(rules->index);
	rules->index = NULL;
	rules->count = count;
}

void rules_free(struct rules *rules)
{
	rules_truncate(rules, 0);
	free(rules->items);
	*rules = (struct rules){ 0 };
}

static int find_prefix(const void *prefix, const void *group)
{
	return prefix_compare(prefix, &((const struct rule_group *)group)->prefix);
}

const struct rule_group *rules_next_group(const struct rules *rules, const struct ip *ip,
					  const struct rule_group *after)
{
	const struct rule_index *index = rules->index;

	if (!rules->count)
		return NULL;
	for (int len = after ? after->prefix.len - 1 : prefix_max_len(ip->family); len >= 0;
	     len--) {
		if (!index->has_length[ip->family][len])
			continue;
		const struct prefix prefix = prefix_around(ip, (uint8_t)len);
		const struct rule_group *group = bsearch(&prefix, index->groups, index->group_count,
							 sizeof(*group), find_prefix);

		if (group)
			return group;
	}
	return NULL;
}

static int find_target(const void *wanted, const void *candidate)
{
	const struct target *target = wanted;
	const struct rule_span *span = candidate;

	if (target->protocol != span->protocol)
		return COMPARE(target->protocol, span->protocol);
	return (target->port > span->last_port) - (target->port < span->first_port);
}

const struct rule *rule_group_decide(const struct rule_group *group, const struct target *target)
{
	const struct rule_span *span =
		bsearch(target, group->spans, group->span_count, sizeof(*span), find_target);

	return span ? span->winner : NULL;
}

const struct rule *rules_decide(const struct rules *rules, const struct target *target)
{
	const struct rule_group *group = NULL;
	const struct rule *winner = NULL;

	while (!winner && (group = rules_next_group(rules, &target->ip, group)))
		winner = rule_group_decide(group, target);
	return winner;
}
