/* The vocabulary that the compiler writes rules in; see enum term_kind. */
#pragma once

#include <string.h>

#include "firewall/compile/table.h"

static inline struct term is_value(enum field field, struct value value)
{
	return (struct term){ .kind = TERM_MATCH,
			      .key = key_of(field, FIELD_NONE, FIELD_NONE),
			      .low = value,
			      .high = value };
}

static inline struct term is(enum field field, uint64_t number)
{
	return is_value(field, value_number(field, number));
}

static inline struct term is_mac(enum field field, const struct mac *mac)
{
	return is_value(field, value_bytes(mac->bytes, sizeof(mac->bytes)));
}

static inline struct term is_within(enum field field, const struct prefix *prefix)
{
	struct term term =
		is_value(field, value_bytes(prefix->base.bytes, sizeof(prefix->base.bytes)));

	term.key.parts[0] = operand_prefix(field, prefix->len);
	return term;
}

static inline struct term has_name(enum field field, const char *name, bool prefix)
{
	struct term term = is_value(field, value_bytes(name, strlen(name)));

	if (prefix)
		term.key.parts[0] = operand_prefix(field, 8 * (unsigned int)strlen(name));
	return term;
}

static inline struct term between(enum field field, uint64_t low, uint64_t high)
{
	struct term term = is(field, low);

	term.high = value_number(field, high);
	return term;
}

/* The match, on these bits of its field only. */
static inline struct term bits(uint64_t mask, struct term match)
{
	match.key.parts[0].masked = true;
	match.key.parts[0].mask = value_number(match.key.parts[0].field, mask);
	return match;
}

static inline struct term unless(struct term term)
{
	term.negated = true;
	return term;
}

static inline struct term in_set(struct key key, const struct set *set)
{
	return (struct term){ .kind = TERM_LOOKUP, .key = key, .name = set->name };
}

static inline struct term field_in(enum field field, const struct set *set)
{
	return in_set(key_of(field, FIELD_NONE, FIELD_NONE), set);
}

static inline struct term remember(struct key key, const struct set *set, uint64_t seconds)
{
	return (struct term){
		.kind = TERM_UPDATE, .key = key, .name = set->name, .amount = seconds
	};
}

static inline struct term forget(struct key key, const struct set *set)
{
	return (struct term){ .kind = TERM_FORGET, .key = key, .name = set->name };
}

static inline struct term count_in(const char *counter)
{
	return (struct term){ .kind = TERM_COUNT, .name = symbol("%s", counter) };
}

static inline struct term packet_rate(uint64_t a_second, uint32_t burst)
{
	return (struct term){ .kind = TERM_PACKET_RATE, .amount = a_second, .burst = burst };
}

static inline struct term visit(const struct chain *chain)
{
	return (struct term){ .kind = TERM_JUMP, .name = chain->name };
}

static inline struct term go_to(const struct chain *chain)
{
	return (struct term){ .kind = TERM_GOTO, .name = chain->name };
}

static inline struct term set_port(uint8_t protocol, enum field field, uint16_t port)
{
	struct term term = is(field, port);

	term.kind = TERM_SET_PORT;
	term.amount = protocol;
	return term;
}

static inline struct term forward_to(int link)
{
	return (struct term){ .kind = TERM_FORWARD, .amount = (uint64_t)link };
}

static inline struct term set_meta(enum field field, uint32_t number)
{
	struct term term = is(field, number);

	term.kind = TERM_SET_META;
	return term;
}

static inline struct term dnat_to(const struct ip *address, uint16_t port)
{
	return (struct term){ .kind = TERM_DNAT,
			      .low = value_bytes(address->bytes, sizeof(address->bytes)),
			      .amount = port };
}

#define CLEAR_PRIORITY set_meta(META_PRIORITY, 0)
#define ACCEPT ((struct term){ .kind = TERM_ACCEPT })
#define DROP ((struct term){ .kind = TERM_DROP })
