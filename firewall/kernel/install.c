#include "firewall/kernel/install.h"

#include <linux/netfilter/nf_tables.h>

#include "core/text.h"
#include "firewall/kernel/encode.h"

struct listing {
	uint16_t type;
	uint16_t name_attribute;
	const struct place *place;
	json_t *names; /* used as a set */
};

static void on_listed(const struct nlmsghdr *message, void *context)
{
	const struct listing *listing = context;

	/* A name that is not UTF-8 is not one of ours. */
	json_object_set_new(listing->names,
			    netlink_text(nft_attribute(message, listing->name_attribute)),
			    json_true());
}

static int read_names(int nft, json_t *names, const void *context)
{
	struct listing listing = *(const struct listing *)context;

	listing.names = names;
	return nft_dump(nft, listing.type, listing.place, on_listed, &listing);
}

static json_t *list(int nft, uint16_t type, uint16_t name_attribute, const struct place *place,
		    struct err *e)
{
	return nft_read_settled(nft, read_names, &(struct listing){ type, name_attribute, place },
				e);
}

static void on_table(const struct nlmsghdr *message, void *tables)
{
	const uint64_t flags = netlink_number(nft_attribute(message, NFTA_TABLE_FLAGS));

	json_object_set_new(tables, nft_table_of(message),
			    json_boolean(flags & NFT_TABLE_F_DORMANT));
}

static int read_tables(int nft, json_t *tables, const void *place)
{
	return nft_dump(nft, NFT_MSG_GETTABLE, place, on_table, tables);
}

/* The kernel's name of each table, and whether it is dormant. */
static json_t *list_tables(int nft, enum table_family family, struct err *e)
{
	return nft_read_settled(nft, read_tables, &(struct place){ .family = family }, e);
}

static bool is_copy(const char *name, const json_t *dormant)
{
	return json_is_true(dormant) && !text_ends(name, KERNEL_NAME_SUFFIX);
}

int install_list(int nft, enum table_family family, const char *prefix, struct names *names,
		 struct err *e)
{
	scoped_json json_t *tables = list_tables(nft, family, e);

	json_each_member(tables, name, dormant) {
		const size_t suffix =
			text_ends(name, KERNEL_NAME_SUFFIX) ? strlen(KERNEL_NAME_SUFFIX) : 0;

		if (text_starts(name, prefix) && !is_copy(name, dormant))
			names_format(names, "%.*s", (int)(strlen(name) - suffix), name);
	}
	return tables ? 0 : -1;
}

int install_has_earlier(int nft, struct err *e)
{
	scoped_json json_t *tables = list_tables(nft, FAMILY_NETDEV, e);

	json_each_member(tables, name, dormant) {
		if (text_starts(name, TABLE_PREFIX) && !text_ends(name, KERNEL_NAME_SUFFIX) &&
		    !is_copy(name, dormant))
			return 1;
	}
	return tables ? 0 : -1;
}

static bool has_table(const json_t *tables, const struct place *place)
{
	const struct kernel_name name = place_table(place);
	const json_t *dormant = json_object_get(tables, name.text);

	return dormant && !is_copy(name.text, dormant);
}

int install_plan_removal(struct batch *batch, int nft, const char *table, struct err *e)
{
	for (enum table_family family = 0; family < FAMILIES; family++) {
		const struct place ours = { family, table };
		const struct place earlier = { family, table, .verbatim = true };
		scoped_json json_t *tables = list_tables(nft, family, e);

		if (!tables)
			return -1;
		if (has_table(tables, &ours))
			encode_delete(batch, NFT_MSG_DELTABLE, &ours);
		if (has_table(tables, &earlier))
			encode_delete(batch, NFT_MSG_DELTABLE, &earlier);
	}
	return 0;
}

/* What a table holds already, by name. Any may be NULL. */
struct present {
	json_t *chains;
	json_t *sets;
	json_t *objects;
};

static void plan_contents(struct batch *batch, const struct table *table,
			  const struct present *present)
{
	json_each_member(table->counters, name, unused) {
		if (!json_object_get(present->objects, name))
			encode_counter(batch,
				       &(struct place){ table->family, table->name.text, name });
	}
	if (table->quota)
		encode_quota(batch, table);
	for (size_t i = 0; i < table->set_count; i++) {
		if (table->sets[i]->kind < SET_TRACKED ||
		    !json_object_get(present->sets, table->sets[i]->name.text))
			encode_set(batch, table, table->sets[i]);
	}
	for (size_t i = 0; i < table->chain_count; i++) {
		if (!json_object_get(present->chains, table->chains[i]->name.text))
			encode_chain(batch, table, table->chains[i]);
	}
	for (size_t i = 0; i < table->chain_count; i++)
		encode_rules(batch, table, table->chains[i]);
}

int install_plan_fresh(struct batch *batch, int nft, const struct ruleset *ruleset, uint32_t flags,
		       struct err *e)
{
	if (install_plan_removal(batch, nft, ruleset->tables[0].name.text, e) < 0)
		return -1;
	for (size_t i = 0; i < ruleset->count; i++) {
		const struct table *table = &ruleset->tables[i];

		encode_table(batch, &(struct place){ table->family, table->name.text, NULL },
			     flags);
		plan_contents(batch, table, &(struct present){ 0 });
	}
	return 0;
}

void install_plan_probe(struct batch *batch, const struct ruleset *ruleset)
{
	const struct table *table = &ruleset->tables[FAMILY_NETDEV];
	/* No link can have a name with a slash in it. */
	char absent[] = "no/such/link";
	const struct chain probe = { .name = symbol("probe"),
				     .hook = HOOK_INGRESS,
				     .devices = { (char *[]){ absent }, 1 } };

	encode_chain(batch, table, &probe);
	encode_delete(batch, NFT_MSG_DELCHAIN,
		      &(struct place){ table->family, table->name.text, probe.name.text });
}

static void plan_clearing(struct batch *batch, const struct table *table,
			  const struct present *present, const struct names *outgoing)
{
	struct place place = { table->family, table->name.text, NULL };
	const json_t *unused;

	encode_delete(batch, NFT_MSG_DELRULE, &place);
	json_object_foreach(present->sets, place.name, unused) {
		const struct set *wanted = table_find_set(table, place.name);

		if (wanted ? wanted->kind < SET_TRACKED : !names_has(outgoing, place.name))
			encode_delete(batch, NFT_MSG_DELSET, &place);
	}
	json_object_foreach(present->chains, place.name, unused) {
		if (!table_find_chain(table, place.name))
			encode_delete(batch, NFT_MSG_DELCHAIN, &place);
	}
	place.name = QUOTA_NAME;
	if (json_object_get(present->objects, QUOTA_NAME))
		encode_delete(batch, NFT_MSG_DELOBJ, &place);
}

static int read_quotas(int nft, json_t *names, const void *place)
{
	return nft_dump_quotas(
		nft, place, on_listed,
		&(struct listing){ .name_attribute = NFTA_OBJ_NAME, .names = names });
}

static json_t *list_objects(int nft, const struct place *place, json_t *counters, struct err *e)
{
	if (!counters || place->family != FAMILY_NETDEV)
		return list(nft, NFT_MSG_GETOBJ, NFTA_OBJ_NAME, place, e);
	json_t *objects = nft_read_settled(nft, read_quotas, place, e);

	if (objects)
		json_merge(objects, json_incref(counters));
	return objects;
}

int install_plan_swap(struct batch *batch, int nft, const struct ruleset *ruleset,
		      const struct names *outgoing, json_t *counters, struct err *e)
{
	for (size_t i = 0; i < ruleset->count; i++) {
		const struct table *table = &ruleset->tables[i];
		const struct place place = { table->family, table->name.text, NULL };
		scoped_json json_t *chains =
			list(nft, NFT_MSG_GETCHAIN, NFTA_CHAIN_NAME, &place, e);
		scoped_json json_t *sets =
			chains ? list(nft, NFT_MSG_GETSET, NFTA_SET_NAME, &place, e) : NULL;
		scoped_json json_t *objects = sets ? list_objects(nft, &place, counters, e) : NULL;
		const struct present present = { chains, sets, objects };

		if (!objects)
			return -1;
		plan_clearing(batch, table, &present, outgoing);
		plan_contents(batch, table, &present);
	}
	return 0;
}

void install_plan_host(struct batch *batch, const struct ruleset *ruleset)
{
	for (const struct table *t = ruleset->tables; t < ruleset->tables + ruleset->count; t++) {
		struct place place = { t->family, t->name.text, NULL };
		const json_t *unused;

		json_object_foreach(t->counters, place.name, unused)
			encode_counter(batch, &place);
		for (size_t i = 0; i < t->set_count; i++) {
			if (classify_is_host_set(t->sets[i]->name.text))
				encode_set(batch, t, t->sets[i]);
		}
		for (size_t i = 0; i < t->chain_count; i++) {
			place.name = t->chains[i]->name.text;
			encode_delete(batch, NFT_MSG_DELRULE, &place);
			encode_rules(batch, t, t->chains[i]);
		}
	}
}
