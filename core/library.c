#include "core/library.h"

#include <dlfcn.h>

void *library_find(struct library *library, const char *name)
{
	if (!library->handle)
		library->handle = dlopen(library->file, RTLD_NOW);
	void *function = library->handle ? dlsym(library->handle, name) : NULL;

	library->lacks_function |= !function;
	return function;
}

int library_check(const struct library *library, struct err *e)
{
	const char *why = library->lacks_function ? dlerror() : NULL;

	if (!library->lacks_function)
		return 0;
	return err_set(e, 0, "cannot load %s; install %s: %s", library->file, library->package,
		       why ? why : "it lacks a function");
}
