#include "upload/catalog.h"

#include "core/mem.h"
#include "core/text.h"
#include "evidence/layout.h"
#include "upload/hold_markers.h"
#include "upload/s3/listing.h"

struct grouping {
	enum area area;
	size_t prefix_len;
	struct stored current;
	int64_t oldest_time;
	catalog_visitor *visit;
	void *context;
};

static int finish_group(const struct grouping *g, struct err *e)
{
	return g->current.files && g->visit(g->context, &g->current, e) < 0 ? -1 : 0;
}

static void add_file(struct grouping *g, const char *file, const struct listed *entry)
{
	struct stored *s = &g->current;

	if (!s->files++ || entry->time < g->oldest_time) {
		g->oldest_time = entry->time;
		TEXT_PUT(s->oldest, "%s", file);
	}
	s->bytes += entry->size;
	s->changed = entry->time > s->changed ? entry->time : s->changed;
	s->finished |= text_equal(file, BUNDLE_SUMS);
	s->has_manifest |= text_equal(file, BUNDLE_MANIFEST);
}

static int on_key(void *context, const struct listed *entry, struct err *e)
{
	struct grouping *g = context;
	struct item item;
	const char *rest = item_parse_key(entry->key + g->prefix_len, g->area, &item);

	if (!rest || (!hold_marker_is_suffix(rest) && (*rest != '/' || !layout_is_path(rest + 1))))
		return 0;
	if (!item_equal(&item, &g->current.item)) {
		if (finish_group(g, e) < 0)
			return -1;
		g->current = (struct stored){ .item = item };
	}
	if (*rest == '/')
		add_file(g, rest + 1, entry);
	else
		g->current.held = true;
	return 0;
}

int catalog_each(struct store *store, enum area area, const char *name, catalog_visitor *visit,
		 void *context, struct err *e)
{
	scoped_free char *prefix =
		text_format("%s%s%s", store_prefix(store, area), name ? name : "", name ? "/" : "");
	struct grouping g = { .area = area,
			      .prefix_len = strlen(store_prefix(store, area)),
			      .visit = visit,
			      .context = context };

	return listing_each(store, LIST_OBJECTS, prefix, on_key, &g, e) < 0 ? -1
									    : finish_group(&g, e);
}

int catalog_has_run(struct store *store, const struct item *item, struct err *e)
{
	int found = 0;

	for (size_t area = 0; !found && area < AREAS; area++) {
		const struct item part = item_in(item, (enum area)area);
		scoped_free char *prefix = store_key(store, &part, "/", "");

		found = listing_has_any(store, prefix, e);
	}
	return found;
}
