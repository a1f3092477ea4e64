#include "firewall/kernel/snapshot.h"

#include <libmnl/libmnl.h>
#include <linux/netfilter/nf_tables.h>

#include "core/text.h"
#include "firewall/compile/compile.h"
#include "firewall/kernel/batch.h"

#define FNV_START UINT64_C(0xcbf29ce484222325)
#define FNV_PRIME UINT64_C(0x100000001b3)

/* The hash only has to notice changes: the host's root could forge it anyway. */
struct snapshot_reader {
	json_t *parts;
	struct place place;
	json_t *earlier; /* see snapshot_update; or NULL */
	struct names fixed_sets;
	uint64_t sum; /* over a set's elements, which come in no order */
};

static uint64_t mix(uint64_t hash, const struct nlattr *attribute)
{
	const uint8_t *bytes = attribute ? mnl_attr_get_payload(attribute) : NULL;

	for (size_t i = 0; attribute && i < mnl_attr_get_payload_len(attribute); i++)
		hash = (hash ^ bytes[i]) * FNV_PRIME;
	return (hash ^ hash >> 29) * FNV_PRIME;
}

static char *part_name(const struct snapshot_reader *r, const char *kind, const char *name)
{
	scoped_free char *shown = text_escape(name);

	return text_format("%s %s %s", table_family_name(r->place.family), kind, shown);
}

static void fold(const struct snapshot_reader *r, const char *kind, const char *name, uint64_t hash)
{
	scoped_free char *part = part_name(r, kind, name);

	json_put(
		r->parts, part,
		json_count(((json_get_count(r->parts, part) ^ FNV_START) * FNV_PRIME + hash) >> 1));
}

static void fold_attributes(const struct snapshot_reader *r, const struct nlmsghdr *message,
			    const char *kind, const uint16_t *types, size_t count)
{
	uint64_t hash = FNV_START;

	for (size_t i = 1; i < count; i++)
		hash = mix(hash, nft_attribute(message, types[i]));
	fold(r, kind, netlink_text(nft_attribute(message, types[0])), hash);
}

/* The first type is that of the name. */
#define FOLD(kind, ...)                                                                            \
	fold_attributes(context, message, kind, (const uint16_t[]){ __VA_ARGS__ },                 \
			ARRAY_LEN(((const uint16_t[]){ __VA_ARGS__ })))

static void on_table(const struct nlmsghdr *message, void *context)
{
	const uint64_t flags = netlink_number(nft_attribute(message, NFTA_TABLE_FLAGS));
	const struct snapshot_reader *r = context;
	const bool dormant = flags & NFT_TABLE_F_DORMANT;

	/* A saved copy stands in for nothing. */
	if (!dormant || !r->place.verbatim)
		fold(r, "table", r->place.table, dormant ? UINT32_MAX : 0);
}

static void on_chain(const struct nlmsghdr *message, void *context)
{
	FOLD("chain", NFTA_CHAIN_NAME, NFTA_CHAIN_HOOK, NFTA_CHAIN_POLICY);
}

static void on_rule(const struct nlmsghdr *message, void *context)
{
	FOLD("chain", NFTA_RULE_CHAIN, NFTA_RULE_EXPRESSIONS);
}

/* Returns whether the earlier snapshot has that set. */
static bool carry_over(const struct snapshot_reader *r, const char *name)
{
	scoped_free char *part = part_name(r, "set", name);
	json_t *hash = json_object_get(r->earlier, part);

	if (hash)
		json_put(r->parts, part, json_incref(hash));
	return hash != NULL;
}

static void on_set(const struct nlmsghdr *message, void *context)
{
	struct snapshot_reader *r = context;

	if (carry_over(r, netlink_text(nft_attribute(message, NFTA_SET_NAME))))
		return;
	FOLD("set", NFTA_SET_NAME, NFTA_SET_FLAGS, NFTA_SET_KEY_LEN);
	if (!(netlink_number(nft_attribute(message, NFTA_SET_FLAGS)) & NFT_SET_EVAL))
		names_add(&r->fixed_sets, netlink_text(nft_attribute(message, NFTA_SET_NAME)));
}

/* A counter that rules use cannot be taken away, and one that they do not is harmless. */
static void on_object(const struct nlmsghdr *message, void *context)
{
	if (netlink_number(nft_attribute(message, NFTA_OBJ_TYPE)) == NFT_OBJECT_QUOTA)
		fold(context, "quota", netlink_text(nft_attribute(message, NFTA_OBJ_NAME)),
		     mix(FNV_START,
			 netlink_nested(nft_attribute(message, NFTA_OBJ_DATA), NFTA_QUOTA_BYTES)));
}

static void on_elements(const struct nlmsghdr *message, void *context)
{
	struct snapshot_reader *r = context;
	const struct nlattr *list = nft_attribute(message, NFTA_SET_ELEM_LIST_ELEMENTS);

	for (const struct nlattr *element = NULL; (element = netlink_next(list, element));) {
		const uint64_t timeout =
			netlink_number(netlink_nested(element, NFTA_SET_ELEM_TIMEOUT));

		/* The kernel rounds a timeout to its own ticks. */
		if (!timeout || timeout > LEASE_MAX_MS + 100 ||
		    !text_equal(r->place.name, LEASE_SET))
			r->sum += mix(mix(FNV_START, netlink_nested(element, NFTA_SET_ELEM_KEY)),
				      netlink_nested(element, NFTA_SET_ELEM_OBJREF));
	}
}

/* Returns as netlink_dump. */
static int read_family(int nft, struct snapshot_reader *r)
{
	static const struct {
		uint16_t type;
		netlink_visitor *visit;
	} dumps[] = { { NFT_MSG_GETTABLE, on_table },
		      { NFT_MSG_GETCHAIN, on_chain },
		      { NFT_MSG_GETRULE, on_rule },
		      { NFT_MSG_GETSET, on_set } };
	const size_t before = json_object_size(r->parts);
	int result = 0;

	for (size_t i = 0;
	     i < ARRAY_LEN(dumps) && result >= 0 && (i == 0 || json_object_size(r->parts) > before);
	     i++)
		result |= nft_dump(nft, dumps[i].type, &r->place, dumps[i].visit, r);
	if (result >= 0 && json_object_size(r->parts) > before)
		result |= nft_dump_quotas(nft, &r->place, on_object, r);
	for (size_t i = 0; i < r->fixed_sets.count && result >= 0; i++) {
		r->place.name = r->fixed_sets.items[i];
		r->sum = 0;
		result |= nft_dump(nft, NFT_MSG_GETSETELEM, &r->place, on_elements, r);
		fold(r, "set", r->place.name, r->sum);
	}
	names_free(&r->fixed_sets);
	return result;
}

struct wanted {
	const char *table;
	json_t *earlier;
};

static int read_families(int nft, json_t *parts, const struct wanted *wanted, bool verbatim)
{
	int result = 0;

	for (enum table_family family = 0; family < FAMILIES && result >= 0; family++)
		result |= read_family(
			nft, &(struct snapshot_reader){ parts,
							{ family, wanted->table, NULL, verbatim },
							wanted->earlier });
	return result;
}

/* A run or a closed tap may be from before an upgrade, and have tables under the bare name. */
static int read_parts(int nft, json_t *parts, const void *wanted)
{
	const int result = read_families(nft, parts, wanted, false);

	if (result < 0 || json_object_size(parts))
		return result;
	return result | read_families(nft, parts, wanted, true);
}

json_t *snapshot_take(int nft, const char *table, struct err *e)
{
	return snapshot_update(nft, table, NULL, e);
}

json_t *snapshot_update(int nft, const char *table, json_t *earlier, struct err *e)
{
	return nft_read_settled(nft, read_parts, &(struct wanted){ table, earlier }, e);
}

void snapshot_compare(json_t *expected, json_t *found, struct names *differences)
{
	if (!json_object_size(found)) {
		names_add(differences, "its tables are missing");
		return;
	}
	json_each_member(expected, part, hash) {
		if (!json_equal(hash, json_object_get(found, part)))
			names_format(differences, "%s %s", part,
				     json_object_get(found, part) ? "differs" : "is missing");
	}
	json_each_member(found, part, hash) {
		if (!json_object_get(expected, part))
			names_format(differences, "%s %s", part, "was added");
	}
}
