/* A list of strings, which owns copies of them. A zeroed struct is empty. */
#pragma once

#include <stddef.h>

#include "core/err.h"

struct names {
	char **items;
	size_t count;
};

void names_add(struct names *names, const char *name);
void names_format(struct names *names, const char *fmt, ...) printf_like(2, 3);
bool names_has(const struct names *names, const char *name);

/* All of them, end to end. The caller frees it. */
char *names_join(const struct names *names);
void names_sort(struct names *names);
void names_free(struct names *names);
#define scoped_names __attribute__((cleanup(names_free)))
