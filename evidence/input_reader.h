/* What a report is made from: a bundle or a capture file, seen through a function that opens. */
#pragma once

#include <jansson.h>

#include "core/io.h"

struct dossier {
	const json_t *manifest; /* NULL for a capture file, which is then the only one in files */
	bool live;
	struct names files;    /* sorted */
	uint64_t absent;       /* segments that only the store has */
	uint64_t unpack_limit; /* beyond what unpack.h allows anyway */
	int (*open)(const struct dossier *dossier, const char *file); /* -1 and errno */
	void *context;
};

/* Calls visit for each object in a file of JSON Lines. Returns the number of other lines, or -1. */
typedef void dossier_visitor(void *context, json_t *line);
must_check int dossier_each_line(const struct dossier *dossier, const char *file,
				 dossier_visitor *visit, void *context, struct err *e);

/* The same, but an unfinished last line is not counted. In a sealed bundle it sets torn. */
must_check int dossier_each_whole_line(const struct dossier *dossier, const char *file,
				       dossier_visitor *visit, void *context, bool *torn,
				       struct err *e);
