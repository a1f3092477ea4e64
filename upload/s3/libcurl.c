#include "upload/s3/libcurl.h"

#include <dlfcn.h>

#define LIBRARY "libcurl.so.4"

static void *find(void *library, const char *name, bool *whole)
{
	void *function = library ? dlsym(library, name) : NULL;

	*whole = *whole && function;
	return function;
}

const struct libcurl *libcurl_load(struct err *e)
{
	static struct libcurl curl;
	void *library = dlopen(LIBRARY, RTLD_NOW);
	bool whole = true;

#define FIND(name) curl.name = (__typeof__(curl.name))find(library, "curl_" #name, &whole);
	LIBCURL_FUNCTIONS(FIND)
#undef FIND
	if (whole && curl.global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK)
		return &curl;
	const char *why = dlerror();

	err_set(e, 0, "cannot load " LIBRARY "; install libcurl4: %s",
		why ? why : "it did not start");
	return NULL;
}
