#include "report/tables/naming.h"

#include "core/mem.h"
#include "core/text.h"
#include "report/tables/ignore_list.h"

/* Without padding, since it is a key. */
struct resolution {
	const struct naming *naming;
	struct ip address;
	uint32_t zero;
};

struct naming *naming_note(struct tables *tables, const char *name, bool sought)
{
	struct ip ip;
	bool fresh;

	if (!*name)
		return NULL;

	struct naming *naming = map_add_text(&tables->names, name, &fresh);

	tables->totals.cuts[CUT_NAMES] += !naming;
	if (!naming)
		return NULL;
	if (fresh)
		*naming = (struct naming){ ignore_list_has_name(tables->ignored, name),
					   !ip_try(name, &ip) };
	naming->sought |= sought;
	return naming;
}

/* In a full table the oldest gives way. */
static void *add_recent(struct map *map, const void *key, size_t len)
{
	if (map->count == map->max_count && !map_find(map, key, len))
		map_remove(map, map_first(map));
	return map_add(map, key, len, NULL);
}

static bool gives_address(const char *const texts[OBSERVATION_TEXTS], struct ip *address)
{
	return (text_equal(texts[1], "A") || text_equal(texts[1], "AAAA")) &&
	       ip_try(texts[2], address);
}

void naming_learn(struct tables *tables, struct naming *naming,
		  const char *const texts[OBSERVATION_TEXTS])
{
	struct resolution resolution = { naming };

	naming->denied |= text_equal(texts[3], "NXDOMAIN");
	naming->answered |= *texts[2] != '\0';
	naming->aliased |= text_equal(texts[1], "CNAME") && *texts[2];
	if (!naming->listed || !gives_address(texts, &resolution.address))
		return;
	*(const char **)add_recent(&tables->addresses, &resolution.address, sizeof(struct ip)) =
		map_key(&tables->names, naming);
	add_recent(&tables->resolutions, &resolution, sizeof(resolution));
}

static char *earlier_key(const struct ip *address, const char *name)
{
	return text_format("%s %s", ip_format(address).text, name);
}

void naming_learn_earlier(struct tables *tables, const char *const texts[OBSERVATION_TEXTS])
{
	struct ip address;

	if (!*texts[0] || ip_try(texts[0], &address) || !gives_address(texts, &address))
		return;

	scoped_free char *key = earlier_key(&address, texts[0]);
	const void *pair = map_add_text(&tables->earlier_resolutions, key, NULL);

	if (!pair)
		return;

	const char **name = map_add(&tables->earlier_addresses, &address, sizeof(address), NULL);

	*name = strchr(map_key(&tables->earlier_resolutions, pair), ' ') + 1;
}

const char *naming_last_for(struct tables *tables, const struct ip *address)
{
	const char *const *name = map_find(&tables->addresses, address, sizeof(*address));

	if (name)
		return *name;
	name = map_find(&tables->earlier_addresses, address, sizeof(*address));

	const struct naming *naming = name ? naming_note(tables, *name, false) : NULL;

	return naming ? map_key(&tables->names, naming) : NULL;
}

bool naming_resolved_to(const struct tables *tables, const char *name, const struct ip *address)
{
	const struct resolution resolution = { map_find_text(&tables->names, name), *address };

	if (map_find(&tables->resolutions, &resolution, sizeof(resolution)))
		return true;

	scoped_free char *key = earlier_key(address, name);

	return map_find_text(&tables->earlier_resolutions, key);
}
