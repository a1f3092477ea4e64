#include "evidence/index_list.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/pool.h"
#include "core/text.h"
#include "evidence/receipt_note.h"

/* Looking at every file is the largest part of a search. */
#define THREADS 4

void index_list_add(struct index_list *list, const char *name, int64_t changed, uint64_t size)
{
	APPEND(list->entries, list->count, (struct index_entry){ text_copy(name), changed, size });
}

static int compare_entries(const void *a, const void *b)
{
	return strcmp(((const struct index_entry *)a)->name, ((const struct index_entry *)b)->name);
}

void index_list_sort(struct index_list *list)
{
	SORT(list->entries, list->count, compare_entries);
}

struct day_walk {
	const char *day;
	index_visitor *visit;
	void *context;
	bool in_order; /* which holds the day's names in memory */
	int dir;
	int failure; /* an errno */
};

static bool visit_file(void *context, const char *file)
{
	struct day_walk *walk = context;
	struct index_name name;
	struct stat st;

	if (fstatat(walk->dir, file, &st, AT_SYMLINK_NOFOLLOW) < 0)
		walk->failure = errno == ENOENT ? 0 : errno;
	else if (S_ISREG(st.st_mode) && TEXT_PUT(name.text, "%s/%s", walk->day, file))
		walk->visit(walk->context, &(struct index_entry){ name.text, clock_of(st.st_ctim),
								  (uint64_t)st.st_size });
	return !walk->failure;
}

static int visit_files(struct day_walk *walk)
{
	scoped_names struct names files = { 0 };

	if (!walk->in_order)
		return io_each_name(walk->dir, ".", visit_file, walk);
	if (io_list(walk->dir, ".", &files) < 0)
		return -1;
	for (size_t i = 0; i < files.count && !walk->failure; i++)
		visit_file(walk, files.items[i]);
	return 0;
}

static int walk_day(const struct spool *spool, struct day_walk walk, struct err *e)
{
	if (!text_starts(walk.day, "date=") || strlen(walk.day) != strlen("date=2026-12-25"))
		return 0;
	scoped_free char *path = text_format("%s/" SPOOL_INDEX "/%s", spool->path, walk.day);
	scoped_fd int dir = io_open_dir(AT_FDCWD, path);

	walk.dir = dir;
	/* cleanup removes a day's folder once it is empty. */
	if (dir < 0 || visit_files(&walk) < 0)
		walk.failure = errno == ENOENT || errno == ENOTDIR ? 0 : errno;
	return walk.failure ? err_set(e, walk.failure, "cannot list %s", path) : 0;
}

static int list_days(const struct spool *spool, struct names *days, struct err *e)
{
	scoped_free char *top = text_format("%s/" SPOOL_INDEX "/", spool->path);

	if (io_list(AT_FDCWD, top, days) < 0 && errno != ENOENT)
		return err_set(e, errno, "cannot list %s", top);
	return 0;
}

int index_each(const struct spool *spool, index_visitor *visit, void *context, struct err *e)
{
	scoped_names struct names days = { 0 };
	int result = list_days(spool, &days, e);

	for (size_t i = 0; i < days.count && result == 0; i++)
		result = walk_day(spool, (struct day_walk){ days.items[i], visit, context }, e);
	return result;
}

struct day_reading {
	const struct spool *spool;
	const struct names *days;
	struct index_list *lists; /* one for each day */
};

static void add_entry(void *list, const struct index_entry *entry)
{
	index_list_add(list, entry->name, entry->changed, entry->size);
}

static int read_day(void *context, size_t number, struct err *e)
{
	const struct day_reading *r = context;
	const struct day_walk walk = { r->days->items[number], add_entry, &r->lists[number],
				       .in_order = true };

	return walk_day(r->spool, walk, e);
}

/* Days and their files come sorted, and the days' names have one length. */
int index_list_read(struct index_list *list, const struct spool *spool, struct err *e)
{
	scoped_names struct names days = { 0 };

	index_list_free(list);
	if (list_days(spool, &days, e) < 0)
		return -1;
	scoped_free struct index_list *lists = mem_zeroed(days.count + 1, sizeof(*lists));
	struct pool *pool = pool_open(days.count < THREADS ? 1 : THREADS);
	const int result = pool_for(pool, days.count, read_day,
				    &(struct day_reading){ spool, &days, lists }, e);

	pool_close(pool);
	for (size_t i = 0; i < days.count; i++) {
		for (size_t k = 0; k < lists[i].count; k++)
			APPEND(list->entries, list->count, lists[i].entries[k]);
		free(lists[i].entries);
	}
	return result;
}

static int compare_name(const void *name, const void *entry)
{
	return strcmp(name, ((const struct index_entry *)entry)->name);
}

const struct index_entry *index_list_find(const struct index_list *list, const char *name)
{
	return list->count ? bsearch(name, list->entries, list->count, sizeof(*list->entries),
				     compare_name)
			   : NULL;
}

bool index_list_has(const struct index_list *list, const struct item *item)
{
	return index_list_find(list, index_name_of(item, INDEX_SUFFIX).text);
}

void index_list_free(struct index_list *list)
{
	for (size_t i = 0; i < list->count; i++)
		free(list->entries[i].name);
	free(list->entries);
	*list = (struct index_list){ 0 };
}

char *index_key(const struct store_settings *store, const struct item *item)
{
	return text_format("%s%s", store->index_prefix, index_name_of(item, INDEX_SUFFIX).text);
}

static char *location_of(const struct store_settings *store, const struct item *item)
{
	scoped_free char *key = index_key(store, item);

	return storage_location(store, key);
}

bool index_is_stored(const struct spool *spool, const struct store_settings *store,
		     const struct item *item)
{
	scoped_free char *location = location_of(store, item);
	scoped_json json_t *note = receipt_note_read(spool, item, INDEX_RECEIPT);

	return text_equal(json_get_text(note, "location"), location);
}

int index_note_stored(const struct spool *spool, const struct store_settings *store,
		      const struct item *item, struct err *e)
{
	scoped_free char *location = location_of(store, item);
	scoped_json json_t *note =
		json_build("{ss so}", "location", location, "stored", json_time(clock_wall()));

	return receipt_note_write(spool, item, INDEX_RECEIPT, note, e);
}
