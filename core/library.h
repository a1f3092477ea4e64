/* Libraries that are loaded when they are needed, so that no hook, supervisor or recorder maps
 * them. */
#pragma once

#include "core/err.h"

/* For a struct of function pointers, each named as its function is without the library's prefix. */
#define LIBRARY_MEMBER(prefix, name) __typeof__(prefix##name) *(name);
#define LIBRARY_FIND(functions, library, prefix, name)                                             \
	(functions).name = (__typeof__((functions).name))library_find(library, #prefix #name);

struct library {
	const char *file;
	const char *package;
	void *handle;
	bool lacks_function;
};

/* Loads the library on first use. NULL if that or the function is missing. */
void *library_find(struct library *library, const char *name);

/* Fails unless every function was found. */
must_check int library_check(const struct library *library, struct err *e);
