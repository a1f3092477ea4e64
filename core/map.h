/*
 * A hash table with a limit, for keys that an enemy may choose. Values start zeroed, never move,
 * and are visited in the order in which they were added.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct map {
	size_t value_size;
	size_t max_count; /* 0 for no limit, as for max_bytes */
	size_t max_bytes;
	size_t count;
	size_t bytes;
	struct map_entry *head;
};

void *map_find(const struct map *map, const void *key, size_t len);

/* Finds or adds. NULL if it is full. fresh may be NULL. */
void *map_add(struct map *map, const void *key, size_t len, bool *fresh);

/* The same two with a string as the key. */
void *map_find_text(const struct map *map, const char *key);
void *map_add_text(struct map *map, const char *key, bool *fresh);

/* The map's own copy, with a terminator after it. */
const void *map_key(const struct map *map, const void *value);

void *map_first(const struct map *map);
void *map_next(const void *value);
#define map_each(map, type, value)                                                                 \
	for (__typeof__(type) *(value) = map_first(map); value; (value) = map_next(value))

/* Makes a value the last to be visited. */
void map_renew(struct map *map, void *value);
void map_remove(struct map *map, void *value);
void map_free(struct map *map);
