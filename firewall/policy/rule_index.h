/*
 * Which rule decides, in time that hardly grows with the rules' number.
 *
 * The longest prefix decides first, and prefixes of one length cannot overlap. So the rules are
 * grouped by prefix, and an address is looked up once for each length. Within a group, the rules'
 * overlapping ports are settled beforehand, into spans that each have one winner.
 */
#pragma once

#include "firewall/policy/rule.h"

/* For a protocol without ports, a span covers them all. */
struct rule_span {
	const struct rule *winner;
	enum protocol protocol;
	uint16_t first_port;
	uint16_t last_port;
};

struct rule_group {
	struct prefix prefix;
	const struct rule **rules; /* best first */
	size_t count;
	struct rule_span *spans; /* by protocol, then by port */
	size_t span_count;
};

struct rule_index {
	struct rule_group *groups; /* as prefix_compare orders them: the longest first */
	size_t group_count;
	const struct rule **sorted; /* what the groups point into */
	bool has_length[IP_FAMILIES][129];
};

/* Call it when the last rule has been added, and before any of the lookups below. */
void rules_index(struct rules *rules);

/* Keeps only the first rules, and no index. */
void rules_truncate(struct rules *rules, size_t count);
void rules_free(struct rules *rules);
#define scoped_rules __attribute__((cleanup(rules_free)))

/* The groups whose prefix holds the address, longest first. after is the last result, or NULL. */
const struct rule_group *rules_next_group(const struct rules *rules, const struct ip *ip,
					  const struct rule_group *after);

/* The rule that decides, of one group or of all, or NULL if none matches. */
const struct rule *rule_group_decide(const struct rule_group *group, const struct target *target);
const struct rule *rules_decide(const struct rules *rules, const struct target *target);
