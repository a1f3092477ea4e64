/* The indexes that there are, here or in the store, by name. */
#pragma once

#include "evidence/index_file.h"

struct index_entry {
	char *name;
	int64_t changed; /* with size, this tells one content from another */
	uint64_t size;
};

/* A zeroed struct is empty. */
struct index_list {
	struct index_entry *entries;
	size_t count;
};

void index_list_add(struct index_list *list, const char *name, int64_t changed, uint64_t size);

/* Call it after the last is added. */
void index_list_sort(struct index_list *list);

/* This host's, sorted, with the notes of missing ones. Their names are not checked yet. */
must_check int index_list_read(struct index_list *list, const struct spool *spool, struct err *e);

/* The entry lasts for the call, which may remove its file. */
typedef void index_visitor(void *context, const struct index_entry *entry);

/* Visits the same without holding them: day by day, and in no order within one. */
must_check int index_each(const struct spool *spool, index_visitor *visit, void *context,
			  struct err *e);

const struct index_entry *index_list_find(const struct index_list *list, const char *name);
bool index_list_has(const struct index_list *list, const struct item *item);

void index_list_free(struct index_list *list);
#define scoped_index_list __attribute__((cleanup(index_list_free)))

/* The note among the receipts which says that this store has the item's index. */
#define INDEX_RECEIPT "index"

bool index_is_stored(const struct spool *spool, const struct store_settings *store,
		     const struct item *item);
must_check int index_note_stored(const struct spool *spool, const struct store_settings *store,
				 const struct item *item, struct err *e);

/* Where the store keeps an item's index. The caller frees it. */
char *index_key(const struct store_settings *store, const struct item *item);
