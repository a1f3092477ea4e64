/* A bundle, an addendum or an export in the state folder, by name: what is stored and expired. */
#pragma once

#include <jansson.h>

#include "core/config/storage.h"
#include "evidence/spool.h"

enum area {
	AREA_EVIDENCE,
	AREA_EXPORTS,
	AREAS,
};

struct item {
	enum area area;
	char name[NAME_LEN_MAX + 1];
	struct run_id run;
	uint32_t addendum; /* from 1, in AREA_EVIDENCE; 0 for the bundle itself */
};

#define ITEM_ADDENDA_MAX 999
/* In the store and among the receipts, this and its number follow the run's id. */
#define ITEM_ADDENDUM_INFIX ".addendum-"
#define ITEM_ADDENDUM_FORMAT "%03u"

enum item_state {
	ITEM_SEALED,
	ITEM_OPEN,     /* live, or waiting for salvage */
	ITEM_UNSIGNED, /* and never to be sealed */
	ITEM_ABSENT,   /* or not a real folder */
};

struct item_text {
	char text[128];
};

/* The area's folder in the state folder. */
const char *item_area_name(enum area area);

/* Fills item from "NAME/RUN-ID", and returns what follows that, or NULL for any other text. */
const char *item_parse(const char *text, enum area area, struct item *item);

/* The same for a key in the store, which may be an addendum's. */
const char *item_parse_key(const char *text, enum area area, struct item *item);

/* The addendum's number at the start of text, or 0. */
uint32_t item_parse_addendum(const char *text);

/* "RUN-ID", or "RUN-ID.addendum-001". */
struct item_text item_id(const struct item *item);

/* "NAME/RUN-ID", with " (export)" or " (addendum 1)" for one. */
struct item_text item_format(const struct item *item);

bool item_equal(const struct item *a, const struct item *b);
/* { name, run, kind }, where kind is "bundle", "export", or "addendum" with that number. */
json_t *item_json(const struct item *item);

/* The same run's bundle or export. */
struct item item_in(const struct item *item, enum area area);

char *item_path(const struct spool *spool, const struct item *item);
struct bundle_ref item_ref(const struct spool *spool, const struct item *item);
struct item item_of_ref(const struct bundle_ref *ref);

/* Unchecked, or NULL. */
json_t *item_manifest(const struct spool *spool, const struct item *item);

/* The bytes of its plain files. */
uint64_t item_size(const struct spool *spool, const struct item *item);

enum item_state item_state(const struct spool *spool, const struct item *item);
enum retention_class item_class(const struct item *item, const json_t *manifest);

/* Finds a RUN argument, which must lie in this state folder. */
must_check int item_find(const struct spool *spool, const char *run, struct item *item,
			 struct err *e);

typedef int item_visitor(void *context, const struct item *item, struct err *e);

/* Visits an area by name and then by age, up to the first error. Follows no link below it. */
must_check int item_each(const struct spool *spool, enum area area, item_visitor *visit,
			 void *context, struct err *e);

must_check int item_each_of(const struct spool *spool, enum area area, const char *name,
			    item_visitor *visit, void *context, struct err *e);

/* The same for another folder of the state folder that has NAME/RUN-ID entries. */
must_check int item_each_in(const struct spool *spool, const char *folder, item_visitor *visit,
			    void *context, struct err *e);

/* Visits the addenda of an item's run in order, or with NULL those of every run. */
must_check int item_each_addendum(const struct spool *spool, const struct item *run,
				  item_visitor *visit, void *context, struct err *e);

/* The folder that holds them. */
char *item_addenda_path(const struct spool *spool, const struct item *run);

/*
 * Notes on an item live outside it, in KIND/NAME/RUN-ID.SUFFIX. The first gives the path, and the
 * second opens its folder, durably creating that if need be (-1 with errno).
 */
char *item_note_path(const struct spool *spool, const char *kind, const struct item *item,
		     const char *suffix);
int item_note_folder(const struct spool *spool, const char *kind, const struct item *item);

/* Replaces a JSON note whole, and durably. */
must_check int item_write_note(const struct spool *spool, const char *kind, const struct item *item,
			       const json_t *note, struct err *e);
must_check int item_remove_note(const struct spool *spool, const char *kind,
				const struct item *item, struct err *e);
