/*
 * The INI dialect of the configuration and of policies, read as people save it: UTF-8 or UTF-16,
 * a BOM, any line ending, indentation, comments after '#' or ';', any letter case in section
 * kinds and keys, and quotes around a value.
 *
 * inih cannot read it: as its authors ship it, it splits a line at 200 bytes, cuts a quoted value
 * at " ;", takes indentation as a continuation, and says nothing of a section with no keys.
 */
#pragma once

#include "core/buffer.h"

#define INI_FILE_MAX ((size_t)4 * 1024 * 1024)
#define INI_LINE_MAX 4000

struct ini_entry {
	unsigned int line;
	const char *section;  /* "guest" in [guest 830], in lower case */
	const char *argument; /* "830", or "" */
	const char *key;      /* in lower case; NULL for the section's own line */
	const char *value;
};

typedef int ini_visitor(void *context, const struct ini_entry *entry, struct err *e);

/* Reads a whole file for ini_visit. Errors have STATUS_USAGE, and keep errno in their code. */
char *ini_read(const char *path, size_t *len, struct err *e);

/* Adds UTF-8 text to out as that file would have it: in its encoding, and with its line endings. */
must_check int ini_encode_like(const struct buffer *file, const char *text, struct buffer *out,
			       struct err *e);

/* Calls visit for each section and setting, up to the first error, which gets "file:line:". */
must_check int ini_visit(const char *file, const char *data, size_t len, ini_visitor *visit,
			 void *context, struct err *e);

/*
 * A plain list in the same dialect: entries between blanks, commas or lines, and no sections. Every
 * entry is visited, and the error is that of the first bad one, with the lines of the others.
 */
typedef int ini_list_visitor(void *context, const char *entry, struct err *e);
must_check int ini_read_list(const char *path, ini_list_visitor *visit, void *context,
			     struct err *e);

/* The same for a list that is in memory. file is its name in errors. */
must_check int ini_visit_list(const char *file, const char *data, size_t len,
			      ini_list_visitor *visit, void *context, struct err *e);
