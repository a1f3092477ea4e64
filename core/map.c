#include "core/map.h"

#include <stdint.h>
#include <sys/auxv.h>
#include <xxhash.h>

#include "core/mem.h"

#define HASH_FUNCTION(key, len, hash) ((hash) = hash_of(key, len))
#define uthash_malloc(size) mem_zeroed(1, size)
#include <uthash.h>

/* The value follows, and then the key. */
struct map_entry {
	UT_hash_handle hh;
	uint64_t value[];
};

static uint64_t seed;

/* The kernel gives every process random bytes, so no system call is needed under seccomp. */
__attribute__((constructor)) static void choose_seed(void)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): that is getauxval's interface */
	memcpy(&seed, (const char *)getauxval(AT_RANDOM) + sizeof(seed), sizeof(seed));
}

static unsigned int hash_of(const void *key, size_t len)
{
	return (unsigned int)XXH3_64bits_withSeed(key, len, seed);
}

static struct map_entry *entry_of(void *value)
{
	return (struct map_entry *)value - 1;
}

static size_t size_for(const struct map *map, size_t key_len)
{
	return sizeof(struct map_entry) + map->value_size + key_len + 1;
}

/* NOLINTBEGIN(readability-function-size, clang-analyzer-*): uthash's macros */
static void link_entry(struct map *map, struct map_entry *entry, size_t len)
{
	HASH_ADD_KEYPTR(hh, map->head, (char *)entry->value + map->value_size, (unsigned int)len,
			entry);
}

static void unlink_entry(struct map *map, struct map_entry *entry)
{
	HASH_DELETE(hh, map->head, entry);
}

void *map_find(const struct map *map, const void *key, size_t len)
{
	struct map_entry *entry;

	HASH_FIND(hh, map->head, key, (unsigned int)len, entry);
	return entry ? entry->value : NULL;
}

void map_free(struct map *map)
{
	struct map_entry *entry = map->head;

	HASH_CLEAR(hh, map->head);
	while (entry) {
		struct map_entry *next = entry->hh.next;

		free(entry);
		entry = next;
	}
	map->count = 0;
	map->bytes = 0;
}
/* NOLINTEND(readability-function-size, clang-analyzer-*) */

void *map_add(struct map *map, const void *key, size_t len, bool *fresh)
{
	void *value = map_find(map, key, len);
	const bool adds = !value && (!map->max_count || map->count < map->max_count) &&
			  (!map->max_bytes || map->bytes + size_for(map, len) <= map->max_bytes);

	if (fresh)
		*fresh = adds;
	if (!adds)
		return value;

	struct map_entry *entry = mem_zeroed(1, size_for(map, len));

	memcpy((char *)entry->value + map->value_size, key, len);
	link_entry(map, entry, len);
	map->count++;
	map->bytes += size_for(map, len);
	return entry->value;
}

void *map_find_text(const struct map *map, const char *key)
{
	return map_find(map, key, strlen(key));
}

void *map_add_text(struct map *map, const char *key, bool *fresh)
{
	return map_add(map, key, strlen(key), fresh);
}

const void *map_key(const struct map *map, const void *value)
{
	return (const char *)value + map->value_size;
}

void *map_first(const struct map *map)
{
	return map->head ? map->head->value : NULL;
}

void *map_next(const void *value)
{
	struct map_entry *next = ((const struct map_entry *)value - 1)->hh.next;

	return next ? next->value : NULL;
}

void map_renew(struct map *map, void *value)
{
	struct map_entry *entry = entry_of(value);

	unlink_entry(map, entry);
	link_entry(map, entry, entry->hh.keylen);
}

void map_remove(struct map *map, void *value)
{
	struct map_entry *entry = entry_of(value);

	unlink_entry(map, entry);
	map->count--;
	map->bytes -= size_for(map, entry->hh.keylen);
	free(entry);
}
