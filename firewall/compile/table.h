/*
 * nftables tables as plain data. The compiler builds them, and they are then either printed as
 * nft text or sent to the kernel, so that the two cannot differ.
 */
#pragma once

#include "core/config/spec.h"
#include "core/mem.h"
#include "core/prefix.h"
#include "firewall/compile/field.h"

struct symbol {
	char text[40];
};

struct symbol symbol(const char *fmt, ...) printf_like(1, 2);

/* A field's bytes as they stand in a frame. */
struct value {
	uint8_t bytes[16];
};

struct value value_number(enum field field, uint64_t number);
struct value value_bytes(const void *bytes, size_t len);

struct operand {
	enum field field;
	bool masked;
	struct value mask;
};

/* The leading bits of a field. */
struct operand operand_prefix(enum field field, unsigned int bits);

#define KEY_PARTS 3
/* Each part takes a multiple of four bytes. */
#define KEY_SIZE_MAX 24

/* Ends at the first FIELD_NONE. */
struct key {
	struct operand parts[KEY_PARTS];
};

struct key key_of(enum field first, enum field second, enum field third);
size_t key_parts(const struct key *key);
size_t key_offset(const struct key *key, size_t part);
size_t key_size(const struct key *key);

/* Whether nft spells it by offsets; see struct field_info. */
bool key_is_raw(const struct key *key);

enum term_kind {
	TERM_MATCH,    /* key's one part lies from low to high, or with negated, outside */
	TERM_LOOKUP,   /* key is in the set name */
	TERM_COUNT_BY, /* key is in the map name; its counter counts */
	TERM_UPDATE, /* key goes into the set name for amount seconds. Fails if the set is full. */
	TERM_FORGET,
	TERM_COUNT,
	TERM_PACKET_RATE, /* within amount a second, or with negated, over it */
	TERM_BYTE_RATE,
	TERM_OVER_QUOTA,
	TERM_ACCEPT,
	TERM_DROP,
	TERM_JUMP,
	TERM_GOTO,
	TERM_SET_PORT, /* key's one part, in a packet of the protocol amount, becomes low */
	TERM_SET_META, /* key's one part becomes low */
	TERM_DNAT,     /* to the IPv4 address low, and unless it is 0, the port amount */
	TERM_FORWARD,  /* the frame leaves by the link whose index is amount */
};

/* A rule is a row of terms, and stops at the first that fails or that a short frame lacks. */
struct term {
	enum term_kind kind;
	bool negated;
	struct key key;
	struct value low;
	struct value high;
	struct symbol name;
	uint64_t amount;
	uint32_t burst;
};

struct table_rule {
	struct term *terms;
	size_t count;
};

enum chain_hook {
	HOOK_NONE,
	HOOK_INGRESS,
	HOOK_EGRESS,
	HOOK_PREROUTING,
	HOOK_INPUT,
	HOOK_FORWARD,
	HOOK_OUTPUT,
	HOOK_POSTROUTING,
};

/* Ahead of what firewalls commonly use, so that no other table can send a frame on first. */
#define HOOK_PRIORITY (-1000)
#define HOOK_PRIORITY_LAST INT32_MAX
/* The first that the kernel takes for such a chain, since connection tracking comes before. */
#define HOOK_PRIORITY_NAT (-199)

struct chain {
	struct symbol name;
	enum chain_hook hook;
	struct names devices;
	bool last;       /* of all chains at its hook, and not the first */
	bool drops;      /* what no rule accepts */
	bool translates; /* its type is nat */
	struct table_rule *rules;
	size_t count;
};

static inline int32_t chain_priority(const struct chain *chain)
{
	if (chain->translates)
		return HOOK_PRIORITY_NAT;
	return chain->last ? HOOK_PRIORITY_LAST : HOOK_PRIORITY;
}

enum set_kind {
	SET_FIXED,
	SET_COUNTERS, /* a map to counters */
	/* The elements of these two come and go, and outlive a change of rules. */
	SET_TRACKED,
	SET_LEASE,
};

#define SET_TRACKED_SIZE 65536

struct element {
	uint8_t key[KEY_SIZE_MAX];
	const char *counter;
};

struct set {
	struct symbol name;
	enum set_kind kind;
	struct key key;
	struct element *elements;
	size_t count;
	uint32_t size; /* the most that a tracked set holds */
};

enum table_family {
	FAMILY_NETDEV,
	FAMILY_BRIDGE,
	FAMILY_INET,
	FAMILIES,
};

struct table_name {
	char text[128];
};

#define QUOTA_NAME "upload"

struct table {
	enum table_family family;
	struct table_name name;
	struct chain **chains;
	size_t chain_count;
	struct set **sets;
	size_t set_count;
	json_t *counters; /* name -> what it counts, for people */
	uint64_t quota;   /* 0 for none */
	uint64_t quota_used;
	unsigned int generation; /* unless 0, it ends the names of the sets that a swap replaces */
};

const char *table_family_name(enum table_family family);
void table_init(struct table *table, enum table_family family, const struct table_name *name);
void table_free(struct table *table);

/* These find or add. The result stays valid as long as the table. */
struct chain *table_chain(struct table *table, struct symbol name);
struct set *table_set(struct table *table, struct symbol name, enum set_kind kind, struct key key);

/* These only find. */
struct chain *table_find_chain(const struct table *table, const char *name);
struct set *table_find_set(const struct table *table, const char *name);

/* parts has one value for each part of the key. counter must outlive the table, or be NULL. */
void set_add(struct set *set, const struct value *parts, const char *counter);

void chain_add(struct chain *chain, const struct term *terms, size_t count);
#define RULE(chain, ...)                                                                           \
	chain_add(chain, (const struct term[]){ __VA_ARGS__ },                                     \
		  ARRAY_LEN(((const struct term[]){ __VA_ARGS__ })))
