#include "search/search.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/receipt.h"
#include "upload/catalog.h"
#include "upload/s3/listing.h"
#include "upload/s3/object.h"
#include "upload/s3/sandbox.h"

/* How far the clock that dates a file may be behind that of the host whose run it is about. */
#define CLOCK_ALLOWANCE DAY

enum entry_state {
	ENTRY_NEW,
	ENTRY_PASSED, /* outside the filter, or missed */
	ENTRY_SEARCHED,
	ENTRY_SEARCHED_INCOMPLETE,
};

struct pass {
	const struct search *search;
	const struct index_list *indexes;
	struct cache *cache;
	struct store *store;  /* NULL for this host's indexes */
	pthread_mutex_t lock; /* of the cache, the ring and the coverage, while indexes are read */
	uint8_t *states;      /* an enum entry_state for each index */
	size_t next;
	int64_t last_id;
	int64_t *shown; /* the files whose matches count, in order */
	size_t shown_count;
};

static int64_t latest_end(int64_t changed)
{
	return clock_after(changed, CLOCK_ALLOWANCE);
}

/* Spares the parsing of each name where nothing depends on it. */
static bool takes(const struct run_filter *filter, const char *name, int64_t ended)
{
	struct item item;

	if (!filter->guests.count && filter->until == NEVER)
		return ended >= filter->since;
	return index_name_parse(name, &item) && run_filter_takes(filter, &item, ended);
}

static void miss(const struct pass *p, const char *name, const char *reason)
{
	struct item item;

	if (index_name_parse(name, &item))
		coverage_miss(p->search->coverage, &item, reason);
}

static bool asks_for_flows(const struct search *search)
{
	for (size_t i = 0; i < search->term_count; i++) {
		if (search->terms[i].is_community_id)
			return true;
	}
	return false;
}

static enum entry_state judge_file(struct pass *p, const struct cached_file *file)
{
	const struct run_filter *filter = p->search->filter;

	if (!takes(filter, file->name, file->ended) ||
	    !run_filter_takes_verdict(filter, file->verdict))
		return ENTRY_PASSED;
	APPEND(p->shown, p->shown_count, file->id);
	if (file->lacks_rows)
		miss(p, file->name, "its index has only a part of it; its report says why");
	else if (file->lacks_flows && asks_for_flows(p->search))
		miss(p, file->name, "its index has only its first flows");
	return file->has_gaps ? ENTRY_SEARCHED_INCOMPLETE : ENTRY_SEARCHED;
}

/* The cache mostly has them in the list's order. */
static const struct index_entry *find_entry(struct pass *p, const char *name)
{
	const struct index_list *list = p->indexes;
	const bool is_next = p->next < list->count && text_equal(list->entries[p->next].name, name);
	const struct index_entry *entry =
		is_next ? &list->entries[p->next] : index_list_find(list, name);

	if (entry)
		p->next = (size_t)(entry - list->entries) + 1;
	return entry;
}

static bool on_cached(void *context, const struct cached_file *file)
{
	struct pass *p = context;
	const struct index_entry *entry = find_entry(p, file->name);
	const bool is_trusted = keyring_find(p->search->ring, file->signer) >= 0;

	if (!entry || entry->changed != file->changed || entry->size != file->size ||
	    (is_trusted && !file->is_read))
		return false;
	p->last_id = file->id;
	p->states[entry - p->indexes->entries] =
		(uint8_t)(is_trusted ? judge_file(p, file) : ENTRY_PASSED);
	if (!is_trusted && takes(p->search->filter, file->name, latest_end(file->changed)))
		miss(p, file->name,
		     "no trusted key signed its index; give its host's host.pub with --key");
	return true;
}

static int read_file(const struct pass *p, const char *name, struct buffer *data, struct err *e)
{
	if (p->store) {
		scoped_free char *key = text_format("%s%s", p->store->settings->index_prefix, name);
		scoped_reply struct reply reply = { 0 };

		if (object_read(p->store, key, NULL, INDEX_FILE_MAX, &reply, e) < 0)
			return -1;
		*data = reply.text;
		reply.text = (struct buffer){ 0 };
		return 0;
	}
	scoped_free char *path = text_format("%s/" SPOOL_INDEX "/%s", p->search->spool->path, name);

	data->data = io_slurp_at(AT_FDCWD, path, INDEX_FILE_MAX, &data->len);
	return data->data ? 0 : err_set(e, errno, "cannot read its index");
}

/* Returns 1 if it is in the cache now, 0 if it is damaged, or -1. */
static int check_and_add(const struct pass *p, const struct index_entry *entry,
			 const struct item *item, const struct buffer *data, struct err *e)
{
	struct index_signer signer;
	const enum index_trust trust = index_check(data->data, data->len, p->search->ring, &signer);
	scoped_free char *lines =
		trust == INDEX_TRUSTED ? index_unpack(data->data, data->len) : NULL;

	if (!lines && trust != INDEX_UNKNOWN_KEY)
		return 0;
	return cache_add(p->cache, entry, item, &signer, lines, e);
}

static int add_index(struct pass *p, size_t number, const struct item *item, struct err *e)
{
	const struct index_entry *entry = &p->indexes->entries[number];
	scoped_buffer struct buffer data = { 0 };
	const bool is_read = read_file(p, entry->name, &data, e) == 0;

	if (!is_read && p->store && store_is_halted(p->store, e))
		return -1;
	pthread_mutex_lock(&p->lock);
	const int added = is_read ? check_and_add(p, entry, item, &data, e) : 0;

	if (!is_read)
		coverage_miss(p->search->coverage, item, e->text);
	else if (!added)
		coverage_miss(p->search->coverage, item,
			      p->store ? "its index in the store is damaged, or another run's"
				       : "its index is damaged, or another run's; 'tapwitness "
					 "index RUN' makes it afresh");
	pthread_mutex_unlock(&p->lock);
	return added < 0 ? -1 : 0;
}

static int read_if_new(void *context, size_t number, struct err *e)
{
	struct pass *p = context;
	const struct index_entry *entry = &p->indexes->entries[number];
	struct item item;

	if (p->states[number] != ENTRY_NEW)
		return 0;
	const char *suffix = index_name_parse(entry->name, &item);

	if (!suffix || !run_filter_takes(p->search->filter, &item, latest_end(entry->changed)) ||
	    (!text_equal(suffix, INDEX_SUFFIX) && index_list_has(p->indexes, &item))) {
		p->states[number] = ENTRY_PASSED;
		return 0;
	}
	return text_equal(suffix, INDEX_SUFFIX) ? add_index(p, number, &item, e) : 0;
}

static int update_and_find(struct pass *p, bool afresh, struct err *e)
{
	const struct search *s = p->search;
	struct pool *pool = p->store ? p->store->pool : pool_open(1);

	memset(p->states, ENTRY_NEW, p->indexes->count);
	p->shown_count = 0;
	p->last_id = 0;
	const bool failed = cache_open(p->cache, afresh, e) < 0 ||
			    cache_follow_keys(p->cache, s->ring, e) < 0 ||
			    cache_each_file(p->cache, 0, on_cached, p, e) < 0 ||
			    pool_for(pool, p->indexes->count, read_if_new, p, e) < 0 ||
			    cache_each_file(p->cache, p->last_id, on_cached, p, e) < 0 ||
			    cache_find(p->cache, s->terms, s->term_count, s->all_terms, e) < 0;

	if (!p->store)
		pool_close(pool);
	return failed ? -1 : 0;
}

static void count_runs(const struct pass *p)
{
	struct coverage *coverage = p->search->coverage;
	struct item item;

	for (size_t i = 0; i < p->indexes->count; i++) {
		const char *name = p->indexes->entries[i].name;

		if (p->states[i] == ENTRY_NEW)
			miss(p, name,
			     text_ends(name, INDEX_SUFFIX)
				     ? "its index could not be read"
				     : "it was removed here before it was indexed; fetch it, and "
				       "run 'tapwitness index DIR'");
	}
	for (size_t i = 0; i < p->indexes->count; i++) {
		const char *name = p->indexes->entries[i].name;

		if (p->states[i] < ENTRY_SEARCHED ||
		    strstr(strrchr(name, '_'), ITEM_ADDENDUM_INFIX) ||
		    (coverage->missed.count && index_name_parse(name, &item) &&
		     coverage_has_missed(coverage, &item)))
			continue;
		coverage->searched++;
		coverage->incomplete += p->states[i] == ENTRY_SEARCHED_INCOMPLETE;
	}
}

static int compare_ids(const void *a, const void *b)
{
	return COMPARE(*(const int64_t *)a, *(const int64_t *)b);
}

static void on_match(void *context, const struct match *match)
{
	const struct pass *p = context;

	if (p->shown_count &&
	    bsearch(&match->file, p->shown, p->shown_count, sizeof(*p->shown), compare_ids))
		p->search->listen(p->search->context, match);
}

static int run_pass(const struct search *search, const struct index_list *indexes,
		    struct cache *cache, struct store *store, struct err *e)
{
	struct pass p = { search,
			  indexes,
			  cache,
			  store,
			  PTHREAD_MUTEX_INITIALIZER,
			  mem_zeroed(indexes->count + 1, 1) };
	int result = update_and_find(&p, search->rebuild, e);

	if (result < 0 && cache->is_damaged) {
		log_line("%s; it is made afresh", e->text);
		result = update_and_find(&p, true, e);
	}
	if (result == 0) {
		count_runs(&p);
		result = cache_each_match(cache, on_match, &p, e);
	}
	free(p.states);
	free(p.shown);
	return result;
}

struct survey {
	const struct search *search;
	const struct index_list *indexes;
};

static int check_export(void *context, const struct item *export, struct err *e)
{
	const struct survey *survey = context;
	const struct item run = item_in(export, AREA_EVIDENCE);

	(void)e;
	if (index_list_has(survey->indexes, &run))
		return 0;
	scoped_json json_t *manifest = item_manifest(survey->search->spool, export);

	if (run_filter_takes(survey->search->filter, &run, json_get_time(manifest, "ended", NEVER)))
		coverage_miss(survey->search->coverage, &run,
			      "only its export is here, and no index");
	return 0;
}

int search_local(const struct search *search, const struct index_list *indexes, struct err *e)
{
	scoped_cache struct cache cache = { 0 };
	scoped_file_access struct file_access access = { 0 };

	if (item_each(search->spool, AREA_EXPORTS, check_export,
		      &(struct survey){ search, indexes }, e) < 0 ||
	    cache_prepare(&cache, search->spool, "local.sqlite", e) < 0)
		return -1;
	names_format(&access.read, "%s/" SPOOL_INDEX, search->spool->path);
	if (cache.folder)
		names_add(&access.write, cache.folder);
	return sandbox_enter_verb(&access, e) < 0 ? -1 : run_pass(search, indexes, &cache, NULL, e);
}

static int add_listed(void *context, const struct listed *entry, struct err *e)
{
	struct item item;

	(void)e;
	if (text_ends(entry->rest, INDEX_SUFFIX) && index_name_parse(entry->rest, &item))
		index_list_add(context, entry->rest, entry->time, entry->size);
	return 0;
}

static int check_stored(void *context, const struct stored *stored, struct err *e)
{
	const struct survey *survey = context;
	const int64_t ended = stored->finished ? latest_end(stored->changed) : NEVER;

	(void)e;
	if (!index_list_has(survey->indexes, &stored->item) &&
	    run_filter_takes(survey->search->filter, &stored->item, ended))
		coverage_miss(survey->search->coverage, &stored->item,
			      stored->finished ? "the store has no index of it; 'tapwitness "
						 "upload' on its host sends one"
					       : "it is not sealed, or not wholly stored");
	return 0;
}

/* This host's runs that are not in the store yet. Other hosts' cannot be known. */
struct unstored {
	const struct search *search;
	const struct store_settings *settings;
	struct item *runs;
	size_t count;
};

static void unstored_free(struct unstored *unstored)
{
	free(unstored->runs);
}

static int add_if_unstored(void *context, const struct item *run, struct err *e)
{
	struct unstored *u = context;
	struct receipt receipt;

	(void)e;
	if (receipt_read(u->search->spool, u->settings, run, &receipt))
		return 0;
	scoped_json json_t *manifest = item_manifest(u->search->spool, run);

	if (run_filter_takes(u->search->filter, run, json_get_time(manifest, "ended", NEVER)))
		APPEND(u->runs, u->count, *run);
	return 0;
}

int search_remote(const struct search *search, const struct store_settings *settings, struct err *e)
{
	scoped_store struct store store = { 0 };
	scoped_cache struct cache cache = { 0 };
	scoped_file_access struct file_access access = { 0 };
	scoped_index_list struct index_list indexes = { 0 };
	__attribute__((cleanup(unstored_free))) struct unstored unstored = { search, settings };

	if (store_load(&store, settings, e) < 0)
		return -1;
	/* Whoever may read the store need not be allowed into the state folder. */
	if (item_each(search->spool, AREA_EVIDENCE, add_if_unstored, &unstored, e) < 0 &&
	    e->code != EACCES)
		return -1;
	scoped_free char *location = storage_location(settings, settings->index_prefix);
	scoped_free char *name =
		text_format("remote-%.16s.sqlite", digest_of(location, strlen(location)).hex);

	if (cache_prepare(&cache, search->spool, name, e) < 0)
		return -1;
	if (cache.folder)
		names_add(&access.write, cache.folder);
	if (store_connect(&store, &access, e) < 0 ||
	    listing_each(&store, LIST_OBJECTS, settings->index_prefix, add_listed, &indexes, e) < 0)
		return -1;
	index_list_sort(&indexes);
	for (size_t i = 0; i < unstored.count; i++) {
		if (!index_list_has(&indexes, &unstored.runs[i]))
			coverage_miss(
				search->coverage, &unstored.runs[i],
				"it is on this host, and not stored yet; search without --remote");
	}
	for (size_t area = 0; area < AREAS; area++) {
		if (catalog_each(&store, (enum area)area, NULL, check_stored,
				 &(struct survey){ search, &indexes }, e) < 0)
			return -1;
	}
	return run_pass(search, &indexes, &cache, &store, e);
}
