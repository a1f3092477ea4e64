#include "firewall/kernel/counters.h"

#include <errno.h>
#include <linux/netfilter/nf_tables.h>

#include "core/json.h"
#include "core/text.h"
#include "firewall/kernel/batch.h"
#include "firewall/policy/builtin.h"

#define READ_TRIES 3

static const char *const figures[] = { "packets", "bytes" };

void counters_init(struct counters *counters)
{
	*counters = (struct counters){ .entries = json_build("{}"), .kernel = json_build("{}") };
}

void counters_free(struct counters *counters)
{
	json_decref(counters->entries);
	json_decref(counters->kernel);
}

/* The table's counters replace those whose names start with prefix. */
static void adopt(struct counters *counters, const struct table *table, const char *prefix)
{
	json_each_member(counters->entries, name, entry) {
		if (text_starts(name, prefix))
			json_put(entry, "in_force",
				 json_boolean(json_object_get(table->counters, name)));
	}
	json_each_member(table->counters, name, entry) {
		if (!json_object_get(counters->entries, name))
			json_put(counters->entries, name,
				 json_build("{si si sb}", figures[0], 0, figures[1], 0, "in_force",
					    true));
		json_merge(json_object_get(counters->entries, name), json_incref(entry));
	}
}

void counters_adopt(struct counters *counters, const struct table *table, bool fresh)
{
	if (fresh)
		json_object_clear(counters->kernel);
	adopt(counters, table, "");
}

void counters_adopt_builtin(struct counters *counters, const struct table *table)
{
	adopt(counters, table, BUILTIN_COUNTER_PREFIX);
}

static void add_reading(const struct counters *counters, const char *name,
			const struct nlattr *data)
{
	static const uint16_t attributes[] = { NFTA_COUNTER_PACKETS, NFTA_COUNTER_BYTES };
	json_t *entry = json_object_get(counters->entries, name);

	if (!entry || !netlink_number(netlink_nested(data, NFTA_COUNTER_PACKETS)))
		return;
	if (!json_object_get(counters->kernel, name))
		json_put(counters->kernel, name, json_build("{}"));
	json_t *last = json_object_get(counters->kernel, name);

	for (size_t i = 0; i < ARRAY_LEN(figures); i++) {
		const uint64_t now = netlink_number(netlink_nested(data, attributes[i]));
		const uint64_t before = json_get_count(last, figures[i]);

		/* A smaller figure means that someone reset the counter. */
		json_put(entry, figures[i],
			 json_count(json_get_count(entry, figures[i]) +
				    (now >= before ? now - before : now)));
		json_put(last, figures[i], json_count(now));
	}
}

static void on_counter(const struct nlmsghdr *message, void *counters)
{
	add_reading(counters, netlink_text(nft_attribute(message, NFTA_OBJ_NAME)),
		    nft_attribute(message, NFTA_OBJ_DATA));
}

static void on_quota(const struct nlmsghdr *message, void *context)
{
	struct counters *counters = context;
	const struct nlattr *data = nft_attribute(message, NFTA_OBJ_DATA);
	const uint64_t used = netlink_number(netlink_nested(data, NFTA_QUOTA_CONSUMED));

	/* The kernel never reports more than the quota, which a reload may have lowered. */
	if (netlink_number(nft_attribute(message, NFTA_OBJ_TYPE)) == NFT_OBJECT_QUOTA &&
	    used > counters->quota_used)
		counters->quota_used = used;
}

int counters_read(struct counters *counters, int nft, const char *table, struct err *e)
{
	const struct place place = { FAMILY_NETDEV, table, NULL };
	int result = NETLINK_INTERRUPTED;

	/* Reading again picks up what an interrupted dump passed over. */
	for (int tries = 0; tries < READ_TRIES && result == NETLINK_INTERRUPTED; tries++)
		result = nft_dump_quotas(nft, &place, on_quota, counters);
	if (result < 0 ||
	    nft_get_counters(nft, &place, counters->entries, on_counter, counters) < 0)
		return err_set(e, errno, "cannot read the firewall's counters");
	return 0;
}

void counters_describe(const struct counters *counters, json_t *policy)
{
	json_t *rules = json_build("[]");
	json_t *dropped = json_build("{}");

	json_each_member(counters->entries, name, entry) {
		if (json_object_get(entry, "reason"))
			json_put(dropped, json_get_text(entry, "reason"),
				 json_count(json_get_count(entry, figures[0])));
		else if (json_get_flag(entry, "in_force") || json_get_count(entry, figures[0]))
			json_push(rules, json_copy(entry));
	}
	json_merge(policy, json_build("{so so}", "rules", rules, "dropped", dropped));
}

void counters_roll(struct counters *counters)
{
	json_each_member(counters->entries, name, entry)
		json_merge(entry, json_build("{si si}", figures[0], 0, figures[1], 0));
}
