/*
 * Reading hostile bytes. Only these functions move a pointer, and an overrun sticks: read the
 * fields, then look at bad before trusting them.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct cursor {
	const uint8_t *at;
	size_t left;
	bool bad;
};

static inline struct cursor cursor_of(const void *data, size_t len)
{
	return (struct cursor){ data, len, false };
}

static inline struct cursor cursor_take(struct cursor *c, uint64_t len)
{
	if (c->bad || len > c->left)
		return *c = (struct cursor){ .bad = true };

	const struct cursor part = { c->at, (size_t)len, false };

	c->at = len ? c->at + len : c->at;
	c->left -= (size_t)len;
	return part;
}

/* As much of len as there is. */
static inline struct cursor cursor_take_some(struct cursor *c, uint64_t len)
{
	return cursor_take(c, len < c->left ? len : c->left);
}

/* A big-endian number of up to eight bytes. */
static inline uint64_t cursor_number(struct cursor *c, size_t len)
{
	const struct cursor field = cursor_take(c, len);
	uint64_t value = 0;

	for (size_t i = 0; i < field.left; i++)
		value = value << 8 | field.at[i];
	return value;
}

static inline uint8_t cursor_u8(struct cursor *c)
{
	return (uint8_t)cursor_number(c, 1);
}

static inline uint16_t cursor_be16(struct cursor *c)
{
	return (uint16_t)cursor_number(c, 2);
}

static inline uint32_t cursor_be32(struct cursor *c)
{
	return (uint32_t)cursor_number(c, 4);
}

/* The number at an offset, without moving; 0 past the end. */
static inline uint64_t cursor_peek(struct cursor c, size_t offset, size_t len)
{
	cursor_take(&c, offset);
	return cursor_number(&c, len);
}

/* A field that starts with its own length, of that many bytes. */
static inline struct cursor cursor_sized(struct cursor *c, size_t length_bytes)
{
	const uint64_t len = cursor_number(c, length_bytes);

	return cursor_take(c, len);
}

/* After an overrun, out is left as it was. */
static inline void cursor_copy(struct cursor *c, void *out, size_t len)
{
	const struct cursor field = cursor_take(c, len);

	if (field.left)
		memcpy(out, field.at, field.left);
}
