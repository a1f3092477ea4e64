#include "firewall/kernel/encode.h"

#include <arpa/inet.h>
#include <libmnl/libmnl.h>
#include <libnftnl/chain.h>
#include <libnftnl/expr.h>
#include <libnftnl/object.h>
#include <libnftnl/rule.h>
#include <libnftnl/set.h>
#include <libnftnl/udata.h>
#include <linux/if_ether.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <string.h>

#include "firewall/compile/terms.h"
#include "firewall/kernel/set_key.h"

/* A message's list of elements must stay under 64 KiB. */
#define ELEMENTS_PER_MESSAGE 400
#define TRACKED_SWEEP_MS 5000
/*
 * nft lists an index as its link's name, and cannot load the name once the link is gone. With this
 * bit, in the rules and in the values alike, the index is no link's and is listed as a number.
 */
#define INDEX_MARK (UINT32_C(1) << 30)
#define REGISTER_SIZE 4

/* libnftnl's setters fail only for want of memory. */
static void must(int result)
{
	if (result < 0)
		mem_must(NULL);
}

static struct nftnl_expr *add_expression(struct nftnl_rule *rule, const char *name)
{
	struct nftnl_expr *expression = mem_must(nftnl_expr_alloc(name));

	nftnl_rule_add_expr(rule, expression);
	return expression;
}

static void mark_index(uint8_t *bytes)
{
	uint32_t index;

	memcpy(&index, bytes, sizeof(index));
	index |= INDEX_MARK;
	memcpy(bytes, &index, sizeof(index));
}

struct element encode_index(int index)
{
	struct element element = { 0 };

	memcpy(element.key, &index, sizeof(index));
	mark_index(element.key);
	return element;
}

static struct value encoded(enum field field, struct value value)
{
	if (fields[field].format == FORMAT_INDEX)
		mark_index(value.bytes);
	return value;
}

/* Keeps the bits of mask, and then flips those of flip. */
static void change_bits(struct nftnl_rule *rule, uint32_t reg, uint32_t len,
			const struct value *mask, const struct value *flip)
{
	struct nftnl_expr *x = add_expression(rule, "bitwise");

	nftnl_expr_set_u32(x, NFTNL_EXPR_BITWISE_SREG, reg);
	nftnl_expr_set_u32(x, NFTNL_EXPR_BITWISE_DREG, reg);
	nftnl_expr_set_u32(x, NFTNL_EXPR_BITWISE_LEN, len);
	must(nftnl_expr_set(x, NFTNL_EXPR_BITWISE_MASK, mask->bytes, len));
	must(nftnl_expr_set(x, NFTNL_EXPR_BITWISE_XOR, flip->bytes, len));
}

static void load(struct nftnl_rule *rule, const struct operand *operand, uint32_t reg)
{
	static const uint32_t bases[] = { [BASE_LINK] = NFT_PAYLOAD_LL_HEADER,
					  [BASE_NETWORK] = NFT_PAYLOAD_NETWORK_HEADER,
					  [BASE_TRANSPORT] = NFT_PAYLOAD_TRANSPORT_HEADER };
	const struct field_info *info = &fields[operand->field];
	struct nftnl_expr *x = add_expression(rule, info->base == BASE_META ? "meta" : "payload");

	if (info->base == BASE_META) {
		nftnl_expr_set_u32(x, NFTNL_EXPR_META_KEY, info->offset);
		nftnl_expr_set_u32(x, NFTNL_EXPR_META_DREG, reg);
	} else {
		nftnl_expr_set_u32(x, NFTNL_EXPR_PAYLOAD_BASE, bases[info->base]);
		nftnl_expr_set_u32(x, NFTNL_EXPR_PAYLOAD_OFFSET, info->offset);
		nftnl_expr_set_u32(x, NFTNL_EXPR_PAYLOAD_LEN, info->len);
		nftnl_expr_set_u32(x, NFTNL_EXPR_PAYLOAD_DREG, reg);
	}
	if (operand->masked && info->format != FORMAT_NAME)
		change_bits(rule, reg, info->len, &operand->mask, &(struct value){ 0 });
	if (info->format == FORMAT_INDEX) {
		const struct value others = value_number(operand->field, ~INDEX_MARK);
		const struct value mark = value_number(operand->field, INDEX_MARK);

		change_bits(rule, reg, info->len, &others, &mark);
	}
}

/*
 * nft lists a mask on a later part of a map's key without the brackets that it needs to read it.
 * So the mask is applied from the register before, which is then loaded again, and the listing
 * leaves it out. The part before must fit one register, as a protocol does.
 */
static void load_with_unlisted_mask(struct nftnl_rule *rule, const struct operand *before,
				    const struct operand *operand, uint32_t reg)
{
	struct value mask = { 0 };

	memcpy(mask.bytes + REGISTER_SIZE, operand->mask.bytes, fields[operand->field].len);
	load(rule, &(struct operand){ .field = operand->field }, reg);
	change_bits(rule, reg - 1, 2 * REGISTER_SIZE, &mask, &(struct value){ 0 });
	load(rule, before, reg - 1);
}

static void load_key(struct nftnl_rule *rule, const struct term *term)
{
	for (size_t i = 0; i < key_parts(&term->key); i++) {
		const struct operand *part = &term->key.parts[i];
		const uint32_t reg =
			NFT_REG32_00 + (uint32_t)key_offset(&term->key, i) / REGISTER_SIZE;

		if (term->kind == TERM_COUNT_BY && i > 0 && part->masked)
			load_with_unlisted_mask(rule, part - 1, part, reg);
		else
			load(rule, part, reg);
	}
}

/* nft knows the start of a name only as a shorter comparison, and lists a mask as raw bytes. */
static void compare(struct nftnl_rule *rule, const struct operand *operand, uint32_t operation,
		    const struct value *value)
{
	const struct field_info *info = &fields[operand->field];
	const size_t len = operand->masked && info->format == FORMAT_NAME
				   ? strnlen((const char *)value->bytes, info->len)
				   : info->len;
	struct nftnl_expr *x = add_expression(rule, "cmp");

	nftnl_expr_set_u32(x, NFTNL_EXPR_CMP_SREG, NFT_REG32_00);
	nftnl_expr_set_u32(x, NFTNL_EXPR_CMP_OP, operation);
	must(nftnl_expr_set(x, NFTNL_EXPR_CMP_DATA, value->bytes, (uint32_t)len));
}

static void add_match(struct nftnl_rule *rule, const struct term *term)
{
	const enum field field = term->key.parts[0].field;
	const struct value low = encoded(field, term->low);
	const struct value high = encoded(field, term->high);

	if (memcmp(&low, &high, sizeof(low)) == 0) {
		compare(rule, &term->key.parts[0], term->negated ? NFT_CMP_NEQ : NFT_CMP_EQ, &low);
		return;
	}
	struct nftnl_expr *x = add_expression(rule, "range");

	nftnl_expr_set_u32(x, NFTNL_EXPR_RANGE_SREG, NFT_REG32_00);
	nftnl_expr_set_u32(x, NFTNL_EXPR_RANGE_OP, term->negated ? NFT_RANGE_NEQ : NFT_RANGE_EQ);
	must(nftnl_expr_set(x, NFTNL_EXPR_RANGE_FROM_DATA, low.bytes, fields[field].len));
	must(nftnl_expr_set(x, NFTNL_EXPR_RANGE_TO_DATA, high.bytes, fields[field].len));
}

static void add_set_use(struct nftnl_rule *rule, const struct term *term)
{
	struct nftnl_expr *x;

	if (term->kind == TERM_LOOKUP) {
		x = add_expression(rule, "lookup");
		nftnl_expr_set_u32(x, NFTNL_EXPR_LOOKUP_SREG, NFT_REG32_00);
		nftnl_expr_set_u32(x, NFTNL_EXPR_LOOKUP_FLAGS,
				   term->negated ? NFT_LOOKUP_F_INV : 0);
		must(nftnl_expr_set_str(x, NFTNL_EXPR_LOOKUP_SET, term->name.text));
	} else if (term->kind == TERM_COUNT_BY) {
		x = add_expression(rule, "objref");
		nftnl_expr_set_u32(x, NFTNL_EXPR_OBJREF_SET_SREG, NFT_REG32_00);
		must(nftnl_expr_set_str(x, NFTNL_EXPR_OBJREF_SET_NAME, term->name.text));
	} else {
		x = add_expression(rule, "dynset");
		nftnl_expr_set_u32(x, NFTNL_EXPR_DYNSET_SREG_KEY, NFT_REG32_00);
		nftnl_expr_set_u32(x, NFTNL_EXPR_DYNSET_OP,
				   term->kind == TERM_UPDATE ? NFT_DYNSET_OP_UPDATE
							     : NFT_DYNSET_OP_DELETE);
		must(nftnl_expr_set_str(x, NFTNL_EXPR_DYNSET_SET_NAME, term->name.text));
		if (term->kind == TERM_UPDATE)
			nftnl_expr_set_u64(x, NFTNL_EXPR_DYNSET_TIMEOUT, term->amount * 1000);
	}
}

static void add_object_use(struct nftnl_rule *rule, uint32_t type, const char *name)
{
	struct nftnl_expr *x = add_expression(rule, "objref");

	nftnl_expr_set_u32(x, NFTNL_EXPR_OBJREF_IMM_TYPE, type);
	must(nftnl_expr_set_str(x, NFTNL_EXPR_OBJREF_IMM_NAME, name));
}

static void add_rate(struct nftnl_rule *rule, const struct term *term)
{
	struct nftnl_expr *x = add_expression(rule, "limit");

	nftnl_expr_set_u64(x, NFTNL_EXPR_LIMIT_RATE, term->amount);
	nftnl_expr_set_u64(x, NFTNL_EXPR_LIMIT_UNIT, 1);
	nftnl_expr_set_u32(x, NFTNL_EXPR_LIMIT_BURST, term->burst);
	nftnl_expr_set_u32(x, NFTNL_EXPR_LIMIT_TYPE,
			   term->kind == TERM_BYTE_RATE ? NFT_LIMIT_PKT_BYTES : NFT_LIMIT_PKTS);
	nftnl_expr_set_u32(x, NFTNL_EXPR_LIMIT_FLAGS, term->negated ? NFT_LIMIT_F_INV : 0);
}

static void add_verdict(struct nftnl_rule *rule, const struct term *term)
{
	static const int32_t verdicts[] = { [TERM_ACCEPT] = NF_ACCEPT,
					    [TERM_DROP] = NF_DROP,
					    [TERM_JUMP] = NFT_JUMP,
					    [TERM_GOTO] = NFT_GOTO };
	struct nftnl_expr *x = add_expression(rule, "immediate");

	nftnl_expr_set_u32(x, NFTNL_EXPR_IMM_DREG, NFT_REG_VERDICT);
	nftnl_expr_set_u32(x, NFTNL_EXPR_IMM_VERDICT, (uint32_t)verdicts[term->kind]);
	if (term->name.text[0])
		must(nftnl_expr_set_str(x, NFTNL_EXPR_IMM_CHAIN, term->name.text));
}

static void load_constant(struct nftnl_rule *rule, uint32_t reg, const void *bytes, uint32_t len)
{
	struct nftnl_expr *x = add_expression(rule, "immediate");

	nftnl_expr_set_u32(x, NFTNL_EXPR_IMM_DREG, reg);
	must(nftnl_expr_set(x, NFTNL_EXPR_IMM_DATA, bytes, len));
}

static void add_meta_change(struct nftnl_rule *rule, const struct term *term)
{
	load_constant(rule, NFT_REG32_00, term->low.bytes, REGISTER_SIZE);
	struct nftnl_expr *x = add_expression(rule, "meta");

	nftnl_expr_set_u32(x, NFTNL_EXPR_META_KEY, fields[term->key.parts[0].field].offset);
	nftnl_expr_set_u32(x, NFTNL_EXPR_META_SREG, NFT_REG32_00);
}

static void add_dnat(struct nftnl_rule *rule, const struct term *term)
{
	const uint16_t port = htons((uint16_t)term->amount);

	load_constant(rule, NFT_REG_1, term->low.bytes, fields[IP4_TARGET].len);
	if (port)
		load_constant(rule, NFT_REG_2, &port, sizeof(port));
	struct nftnl_expr *x = add_expression(rule, "nat");

	nftnl_expr_set_u32(x, NFTNL_EXPR_NAT_TYPE, NFT_NAT_DNAT);
	nftnl_expr_set_u32(x, NFTNL_EXPR_NAT_FAMILY, NFPROTO_IPV4);
	nftnl_expr_set_u32(x, NFTNL_EXPR_NAT_REG_ADDR_MIN, NFT_REG_1);
	if (port)
		nftnl_expr_set_u32(x, NFTNL_EXPR_NAT_REG_PROTO_MIN, NFT_REG_2);
}

/*
 * nft lists the marked index, which it finds in the register. The true one is then written over
 * that from the register before, which the listing leaves out.
 */
static void add_forwarding(struct nftnl_rule *rule, uint32_t link)
{
	const uint32_t pair[] = { 0, link };

	load_constant(rule, NFT_REG32_01, &(uint32_t){ link | INDEX_MARK }, REGISTER_SIZE);
	load_constant(rule, NFT_REG32_00, pair, sizeof(pair));
	nftnl_expr_set_u32(add_expression(rule, "fwd"), NFTNL_EXPR_FWD_SREG_DEV, NFT_REG32_01);
}

/* By this flag the kernel finds the checksum itself, and skips an absent or offloaded one. */
static void add_port_change(struct nftnl_rule *rule, const struct term *term)
{
	const struct field_info *info = &fields[term->key.parts[0].field];

	load_constant(rule, NFT_REG32_00, term->low.bytes, info->len);
	struct nftnl_expr *x = add_expression(rule, "payload");

	nftnl_expr_set_u32(x, NFTNL_EXPR_PAYLOAD_BASE, NFT_PAYLOAD_TRANSPORT_HEADER);
	nftnl_expr_set_u32(x, NFTNL_EXPR_PAYLOAD_OFFSET, info->offset);
	nftnl_expr_set_u32(x, NFTNL_EXPR_PAYLOAD_LEN, info->len);
	nftnl_expr_set_u32(x, NFTNL_EXPR_PAYLOAD_SREG, NFT_REG32_00);
	nftnl_expr_set_u32(x, NFTNL_EXPR_PAYLOAD_FLAGS, NFT_PAYLOAD_L4CSUM_PSEUDOHDR);
}

static void add_term(struct nftnl_rule *rule, const struct term *term)
{
	if (term->kind != TERM_SET_PORT && term->kind != TERM_SET_META)
		load_key(rule, term);
	if (term->kind == TERM_SET_PORT)
		add_port_change(rule, term);
	else if (term->kind == TERM_SET_META)
		add_meta_change(rule, term);
	else if (term->kind == TERM_DNAT)
		add_dnat(rule, term);
	else if (term->kind == TERM_FORWARD)
		add_forwarding(rule, (uint32_t)term->amount);
	else if (term->kind == TERM_MATCH)
		add_match(rule, term);
	else if (term->kind <= TERM_FORGET)
		add_set_use(rule, term);
	else if (term->kind == TERM_COUNT)
		add_object_use(rule, NFT_OBJECT_COUNTER, term->name.text);
	else if (term->kind == TERM_OVER_QUOTA)
		add_object_use(rule, NFT_OBJECT_QUOTA, QUOTA_NAME);
	else if (term->kind <= TERM_BYTE_RATE)
		add_rate(rule, term);
	else
		add_verdict(rule, term);
}

static bool uses_raw_set(const struct table_rule *rule)
{
	for (const struct term *term = rule->terms; term < rule->terms + rule->count; term++) {
		if (term->kind >= TERM_LOOKUP && term->kind <= TERM_FORGET &&
		    key_is_raw(&term->key))
			return true;
	}
	return false;
}

/*
 * As nft does itself, and without it "nft list" shows offsets in place of field names. With it, it
 * names every field of the rule, and a name does not load as a key of a set of offsets.
 */
static void state_ethertype(struct nftnl_rule *rule, enum table_family family,
			    const struct table_rule *source)
{
	if (uses_raw_set(source))
		return;
	for (size_t i = 0; i < source->count; i++) {
		const uint16_t ethertype = fields[source->terms[i].key.parts[0].field].ethertype;
		struct term test = is(META_ETHERTYPE, ethertype);

		if (!ethertype)
			continue;
		/* In such a table nft goes by the family alone. */
		if (family == FAMILY_INET)
			test = is(META_FAMILY, ethertype == ETH_P_IP ? NFPROTO_IPV4 : NFPROTO_IPV6);
		add_term(rule, &test);
		return;
	}
}

void encode_rules(struct batch *batch, const struct table *table, const struct chain *chain)
{
	const struct kernel_name name = kernel_table_name(table->name.text);

	for (size_t i = 0; i < chain->count; i++) {
		struct nftnl_rule *rule = mem_must(nftnl_rule_alloc());

		must(nftnl_rule_set_str(rule, NFTNL_RULE_TABLE, name.text));
		must(nftnl_rule_set_str(rule, NFTNL_RULE_CHAIN, chain->name.text));
		state_ethertype(rule, table->family, &chain->rules[i]);
		for (size_t k = 0; k < chain->rules[i].count; k++)
			add_term(rule, &chain->rules[i].terms[k]);
		nftnl_rule_nlmsg_build_payload(batch_message(batch, NFT_MSG_NEWRULE, table->family,
							     NLM_F_CREATE | NLM_F_APPEND),
					       rule);
		nftnl_rule_free(rule);
	}
}

void encode_chain(struct batch *batch, const struct table *table, const struct chain *source)
{
	static const uint32_t hooks[] = {
		[HOOK_INGRESS] = NF_NETDEV_INGRESS,       [HOOK_EGRESS] = NF_NETDEV_EGRESS,
		[HOOK_PREROUTING] = NF_INET_PRE_ROUTING,  [HOOK_INPUT] = NF_INET_LOCAL_IN,
		[HOOK_FORWARD] = NF_INET_FORWARD,         [HOOK_OUTPUT] = NF_INET_LOCAL_OUT,
		[HOOK_POSTROUTING] = NF_INET_POST_ROUTING
	};
	struct nftnl_chain *chain = mem_must(nftnl_chain_alloc());

	must(nftnl_chain_set_str(chain, NFTNL_CHAIN_TABLE,
				 kernel_table_name(table->name.text).text));
	must(nftnl_chain_set_str(chain, NFTNL_CHAIN_NAME, source->name.text));
	if (source->hook) {
		must(nftnl_chain_set_str(chain, NFTNL_CHAIN_TYPE,
					 source->translates ? "nat" : "filter"));
		nftnl_chain_set_u32(chain, NFTNL_CHAIN_HOOKNUM, hooks[source->hook]);
		nftnl_chain_set_s32(chain, NFTNL_CHAIN_PRIO, chain_priority(source));
		nftnl_chain_set_u32(chain, NFTNL_CHAIN_POLICY, source->drops ? NF_DROP : NF_ACCEPT);
	}
	scoped_free const char **devices = mem_zeroed(source->devices.count + 1, sizeof(*devices));

	for (size_t i = 0; i < source->devices.count; i++)
		devices[i] = source->devices.items[i];
	if (source->devices.count)
		must(nftnl_chain_set_array(chain, NFTNL_CHAIN_DEVICES, devices));
	nftnl_chain_nlmsg_build_payload(
		batch_message(batch, NFT_MSG_NEWCHAIN, table->family, NLM_F_CREATE), chain);
	nftnl_chain_free(chain);
}

static struct nftnl_set *new_set(const struct place *place)
{
	struct nftnl_set *set = mem_must(nftnl_set_alloc());

	must(nftnl_set_set_str(set, NFTNL_SET_TABLE, place_table(place).text));
	must(nftnl_set_set_str(set, NFTNL_SET_NAME, place->name));
	return set;
}

void encode_elements(struct batch *batch, uint16_t type, const struct place *place,
		     const struct element *elements, size_t count, size_t key_size,
		     uint64_t timeout)
{
	for (size_t start = 0; start < count; start += ELEMENTS_PER_MESSAGE) {
		struct nftnl_set *set = new_set(place);

		for (size_t i = start; i < count && i < start + ELEMENTS_PER_MESSAGE; i++) {
			struct nftnl_set_elem *element = mem_must(nftnl_set_elem_alloc());

			must(nftnl_set_elem_set(element, NFTNL_SET_ELEM_KEY, elements[i].key,
						(uint32_t)key_size));
			if (elements[i].counter)
				must(nftnl_set_elem_set_str(element, NFTNL_SET_ELEM_OBJREF,
							    elements[i].counter));
			if (timeout)
				nftnl_set_elem_set_u64(element, NFTNL_SET_ELEM_TIMEOUT, timeout);
			nftnl_set_elem_add(set, element);
		}
		nftnl_set_elems_nlmsg_build_payload(
			batch_message(batch, type, place->family,
				      type == NFT_MSG_NEWSETELEM ? NLM_F_CREATE : 0),
			set);
		nftnl_set_free(set);
	}
}

static void add_fixed_elements(struct batch *batch, const struct place *place,
			       const struct set *set)
{
	scoped_free struct element *elements = mem_zeroed(set->count, sizeof(*elements));

	for (size_t i = 0; i < set->count; i++) {
		elements[i] = set->elements[i];
		if (fields[set->key.parts[0].field].format == FORMAT_INDEX)
			mark_index(elements[i].key);
	}
	encode_elements(batch, NFT_MSG_NEWSETELEM, place, elements, set->count, key_size(&set->key),
			0);
}

void encode_set(struct batch *batch, const struct table *table, const struct set *source)
{
	static const uint32_t flags[] = { [SET_FIXED] = 0,
					  [SET_COUNTERS] = NFT_SET_OBJECT,
					  [SET_TRACKED] = NFT_SET_EVAL | NFT_SET_TIMEOUT,
					  [SET_LEASE] = NFT_SET_TIMEOUT };
	const struct place place = { table->family, table->name.text, source->name.text };
	struct nftnl_set *set = new_set(&place);

	nftnl_set_set_u32(set, NFTNL_SET_ID, batch->messages + 1);
	nftnl_set_set_u32(set, NFTNL_SET_FLAGS, flags[source->kind]);
	set_describe_key(set, &source->key);
	if (source->kind == SET_COUNTERS)
		nftnl_set_set_u32(set, NFTNL_SET_OBJ_TYPE, NFT_OBJECT_COUNTER);
	if (source->kind >= SET_TRACKED)
		nftnl_set_set_u32(set, NFTNL_SET_GC_INTERVAL, TRACKED_SWEEP_MS);
	/* With a size, the kernel picks a plain hash table that never has to grow. */
	if (source->kind != SET_LEASE)
		nftnl_set_set_u32(set, NFTNL_SET_DESC_SIZE,
				  source->kind == SET_TRACKED ? source->size
							      : 2 * (uint32_t)source->count + 1);
	nftnl_set_nlmsg_build_payload(
		batch_message(batch, NFT_MSG_NEWSET, table->family, NLM_F_CREATE), set);
	nftnl_set_free(set);
	add_fixed_elements(batch, &place, source);
}

static struct nftnl_obj *new_object(const struct place *place, uint32_t type)
{
	struct nftnl_obj *object = mem_must(nftnl_obj_alloc());

	nftnl_obj_set_str(object, NFTNL_OBJ_TABLE, place_table(place).text);
	nftnl_obj_set_str(object, NFTNL_OBJ_NAME, place->name);
	nftnl_obj_set_u32(object, NFTNL_OBJ_TYPE, type);
	return object;
}

static void send_object(struct batch *batch, enum table_family family, struct nftnl_obj *object)
{
	nftnl_obj_nlmsg_build_payload(batch_message(batch, NFT_MSG_NEWOBJ, family, NLM_F_CREATE),
				      object);
	nftnl_obj_free(object);
}

void encode_counter(struct batch *batch, const struct place *counter)
{
	send_object(batch, counter->family, new_object(counter, NFT_OBJECT_COUNTER));
}

void encode_quota(struct batch *batch, const struct table *table)
{
	struct nftnl_obj *quota = new_object(
		&(struct place){ table->family, table->name.text, QUOTA_NAME }, NFT_OBJECT_QUOTA);

	nftnl_obj_set_u64(quota, NFTNL_OBJ_QUOTA_BYTES, table->quota);
	nftnl_obj_set_u64(quota, NFTNL_OBJ_QUOTA_CONSUMED,
			  table->quota_used < table->quota ? table->quota_used : table->quota);
	nftnl_obj_set_u32(quota, NFTNL_OBJ_QUOTA_FLAGS, NFT_QUOTA_F_INV);
	send_object(batch, table->family, quota);
}

void encode_table(struct batch *batch, const struct place *table, uint32_t flags)
{
	struct nlmsghdr *message =
		batch_message(batch, NFT_MSG_NEWTABLE, table->family, NLM_F_CREATE);
	struct nftnl_udata_buf *data = mem_must(nftnl_udata_buf_alloc(NFT_USERDATA_MAXLEN));

	mnl_attr_put_strz(message, NFTA_TABLE_NAME, place_table(table).text);
	if (flags)
		mnl_attr_put_u32(message, NFTA_TABLE_FLAGS, htonl(flags));
	if (!nftnl_udata_put_strz(data, NFTNL_UDATA_TABLE_COMMENT, KERNEL_TABLE_COMMENT))
		mem_must(NULL);
	mnl_attr_put(message, NFTA_TABLE_USERDATA, nftnl_udata_buf_len(data),
		     nftnl_udata_buf_data(data));
	nftnl_udata_buf_free(data);
}

void encode_delete(struct batch *batch, uint16_t type, const struct place *place)
{
	struct nlmsghdr *message = batch_message(batch, type, place->family, 0);

	mnl_attr_put_strz(message, NFTA_TABLE_NAME, place_table(place).text);
	/* Sets, their elements and objects all have their name second. */
	if (place->name)
		mnl_attr_put_strz(message,
				  type == NFT_MSG_DELCHAIN ? NFTA_CHAIN_NAME : NFTA_SET_NAME,
				  place->name);
	if (type == NFT_MSG_DELOBJ)
		mnl_attr_put_u32(message, NFTA_OBJ_TYPE, htonl(NFT_OBJECT_QUOTA));
}
