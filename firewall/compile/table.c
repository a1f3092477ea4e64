#include "firewall/compile/table.h"

#include "core/json.h"
#include "core/text.h"

struct symbol symbol(const char *fmt, ...)
{
	struct symbol made = { 0 };

	FORMAT_INTO(made.text, fmt);
	return made;
}

struct value value_bytes(const void *bytes, size_t len)
{
	struct value value = { 0 };

	memcpy(value.bytes, bytes, len);
	return value;
}

struct value value_number(enum field field, uint64_t number)
{
	const uint32_t index = (uint32_t)number;
	struct value value = { 0 };

	if (fields[field].format == FORMAT_INDEX || fields[field].format == FORMAT_USER ||
	    fields[field].format == FORMAT_PRIORITY)
		return value_bytes(&index, sizeof(index));
	for (size_t i = fields[field].len; i-- > 0; number >>= 8)
		value.bytes[i] = (uint8_t)number;
	return value;
}

struct operand operand_prefix(enum field field, unsigned int bits)
{
	struct operand operand = { .field = field, .masked = bits < 8U * fields[field].len };

	for (unsigned int bit = 0; bit < bits; bit++)
		operand.mask.bytes[bit / 8] |= (uint8_t)(0x80 >> bit % 8);
	return operand;
}

struct key key_of(enum field first, enum field second, enum field third)
{
	return (struct key){ { { .field = first }, { .field = second }, { .field = third } } };
}

size_t key_parts(const struct key *key)
{
	size_t count = 0;

	while (count < KEY_PARTS && key->parts[count].field != FIELD_NONE)
		count++;
	return count;
}

size_t key_offset(const struct key *key, size_t part)
{
	size_t offset = 0;

	for (size_t i = 0; i < part; i++)
		offset += (size_t)(fields[key->parts[i].field].len + 3) / 4 * 4;
	return offset;
}

size_t key_size(const struct key *key)
{
	return key_parts(key) == 1 ? fields[key->parts[0].field].len
				   : key_offset(key, key_parts(key));
}

bool key_is_raw(const struct key *key)
{
	return !fields[key->parts[0].field].text;
}

const char *table_family_name(enum table_family family)
{
	static const char *const names[] = {
		[FAMILY_NETDEV] = "netdev", [FAMILY_BRIDGE] = "bridge", [FAMILY_INET] = "inet"
	};

	return names[family];
}

void table_init(struct table *table, enum table_family family, const struct table_name *name)
{
	*table = (struct table){ .family = family, .name = *name, .counters = json_build("{}") };
}

void table_free(struct table *table)
{
	for (size_t i = 0; i < table->chain_count; i++) {
		for (size_t k = 0; k < table->chains[i]->count; k++)
			free(table->chains[i]->rules[k].terms);
		names_free(&table->chains[i]->devices);
		free(table->chains[i]->rules);
		free(table->chains[i]);
	}
	for (size_t i = 0; i < table->set_count; i++) {
		free(table->sets[i]->elements);
		free(table->sets[i]);
	}
	free(table->chains);
	free(table->sets);
	json_decref(table->counters);
	*table = (struct table){ 0 };
}

struct chain *table_find_chain(const struct table *table, const char *name)
{
	for (size_t i = 0; i < table->chain_count; i++) {
		if (text_equal(table->chains[i]->name.text, name))
			return table->chains[i];
	}
	return NULL;
}

struct set *table_find_set(const struct table *table, const char *name)
{
	for (size_t i = table->set_count; i-- > 0;) {
		if (text_equal(table->sets[i]->name.text, name))
			return table->sets[i];
	}
	return NULL;
}

struct chain *table_chain(struct table *table, struct symbol name)
{
	struct chain *chain = table_find_chain(table, name.text);

	if (chain)
		return chain;
	chain = mem_zeroed(1, sizeof(*chain));
	chain->name = name;
	APPEND(table->chains, table->chain_count, chain);
	return chain;
}

struct set *table_set(struct table *table, struct symbol name, enum set_kind kind, struct key key)
{
	if (kind < SET_TRACKED && table->generation)
		name = symbol("%s_e%u", name.text, table->generation);
	struct set *set = table_find_set(table, name.text);

	if (set)
		return set;
	set = mem_zeroed(1, sizeof(*set));
	*set = (struct set){ .name = name, .kind = kind, .key = key, .size = SET_TRACKED_SIZE };
	APPEND(table->sets, table->set_count, set);
	return set;
}

void set_add(struct set *set, const struct value *parts, const char *counter)
{
	struct element element = { .counter = counter };

	for (size_t i = 0; i < key_parts(&set->key); i++)
		memcpy(element.key + key_offset(&set->key, i), parts[i].bytes,
		       fields[set->key.parts[i].field].len);
	APPEND(set->elements, set->count, element);
}

void chain_add(struct chain *chain, const struct term *terms, size_t count)
{
	APPEND(chain->rules, chain->count,
	       (struct table_rule){
		       memcpy(mem_zeroed(count, sizeof(*terms)), terms, count * sizeof(*terms)),
		       count });
}
