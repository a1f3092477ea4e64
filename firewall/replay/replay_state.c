#include "firewall/replay/replay_state.h"

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"

struct index_key {
	struct ip base;
	uint16_t len;
	uint16_t inbound;
};

void replay_forget_policy(struct policy_replay *r)
{
	map_each(&r->index, struct rules, rules)
		free(rules->items);
	map_free(&r->index);
	policy_free(&r->policy);
}

void replay_index_rules(struct policy_replay *r, const struct rules *rules, bool inbound)
{
	for (size_t i = 0; i < rules->count; i++) {
		const struct prefix *prefix = &rules->items[i].prefix;
		const struct index_key key = { prefix->base, prefix->len, inbound };

		rules_add(map_add(&r->index, &key, sizeof(key), NULL), &rules->items[i]);
		r->lengths[prefix->base.family][prefix->len] = true;
	}
}

static const struct rules *rules_at(const struct policy_replay *r, const struct ip *ip, int len,
				    bool inbound)
{
	if (!r->lengths[ip->family][len])
		return NULL;

	const struct index_key key = { prefix_around(ip, (uint8_t)len).base, (uint16_t)len,
				       inbound };

	return map_find(&r->index, &key, sizeof(key));
}

/* The longest prefix decides first, so only that one's rules need to be weighed. */
struct decision replay_decide(const struct policy_replay *r, const struct target *target,
			      bool inbound)
{
	struct policy narrowed = { .mode = r->policy.mode, .ipv6 = r->policy.ipv6 };

	for (int len = prefix_max_len(target->ip.family); len >= 0; len--) {
		const struct rules *rules = rules_at(r, &target->ip, len, inbound);

		if (rules && rules_decide(rules, target)) {
			narrowed.egress = narrowed.inbound = *rules;
			break;
		}
	}
	return policy_decide(&narrowed, target, inbound);
}

bool replay_has_pinhole(const struct policy_replay *r, const struct ip *ip)
{
	for (int step = 2; step < 2 * (prefix_max_len(ip->family) + 1); step++) {
		const struct rules *rules = rules_at(r, ip, step / 2, step % 2);

		for (size_t i = 0; rules && i < rules->count; i++) {
			if (rules->items[i].allow)
				return true;
		}
	}
	return false;
}

const struct entry *replay_entry(struct policy_replay *r, struct frame_decision j,
				 const char *counter)
{
	scoped_free char *key = text_format("%d%d%d%s\n%s", j.action, j.forged + 2 * j.network_cut,
					    j.built_in + 2 * j.probes_other_address,
					    j.rule ? j.rule : "", j.label ? j.label : "");
	const size_t split = strcspn(key, "\n");
	const size_t len = strlen(key);
	bool fresh;

	key[split] = '\0';

	struct entry *entry = map_add(&r->entries, key, len, &fresh);
	const char *kept = map_key(&r->entries, entry);

	j.rule = j.rule ? kept + 3 : NULL;
	j.label = j.label ? kept + split + 1 : NULL;
	if (fresh)
		*entry = (struct entry){ j,
					 counter ? map_add_text(&r->counts, counter, NULL) : NULL };
	return entry;
}

uint64_t replay_dropped(const struct policy_replay *r, enum reason reason)
{
	return json_get_count(json_object_get(r->record, "dropped"), reason_name(reason));
}
