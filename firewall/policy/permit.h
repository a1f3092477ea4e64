/* The requests that a read name may get beyond GET and HEAD: "POST api.example.com/v1/" and a glob.
 */
#pragma once

#include "core/domains.h"

#define PERMITS_MAX 1000

struct permit {
	char *text; /* "METHOD NAME/PATH", for people */
	char *method;
	char *name;
	char *path; /* in normal form; a star stands for any text */
	struct domains names;
	unsigned int line;
};

/* A zeroed struct is empty. */
struct permits {
	struct permit *items;
	size_t count;
};

must_check int permits_add(struct permits *permits, const char *text, unsigned int line,
			   struct err *e);

/* path is as url_path_normalise gives it. NULL if none matches. */
const struct permit *permits_find(const struct permits *permits, const char *method,
				  const char *name, const char *path);

void permits_free(struct permits *permits);
