/*
 * The files of names and addresses that a policy refers to.
 * Each is read once for a source, however often and by whichever paths it is named.
 */
#pragma once

#include <jansson.h>

#include "core/config/settings.h"

struct list_source {
	json_t *lists; /* file as written -> entries. What is missing is read and added, */
	bool replayed; /* or with this, left out. */
	/* The rest is for one load. */
	json_t *identities; /* file as written -> what tells it from other files */
	json_t *contents;   /* that -> entries */
	json_t *taken;      /* which key has had which list */
};

/* These begin and end a load. lists is borrowed. */
struct list_source list_source_open(json_t *lists, bool replayed);
void list_source_close(struct list_source *source);

/* Entries end at blanks and commas, so a table's heading or remark would pass for a host name. */
bool list_entry_is_bare(const char *entry);
#define LIST_BARE_ADVICE                                                                           \
	"has no dot, so it may be a heading or a remark; put # before it, or end it with a dot "   \
	"if it is a host"

/* Allowlists often have "name:443". Cuts that port off the entry, and gives it, or else 0. */
must_check int list_entry_cut_port(char *entry, uint16_t *port, struct err *e);

typedef int list_entry_reader(const struct setting_value *value, const char *entry, struct err *e);

/* Reads each entry of the file that value names. Its context is a struct list_source. */
must_check int list_file_read(const struct setting_value *value, list_entry_reader *read,
			      struct err *e);
