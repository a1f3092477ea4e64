#include "upload/s3/libcurl.h"

const struct libcurl *libcurl_load(struct err *e)
{
	static struct libcurl curl;
	struct library library = { "libcurl.so.4", "libcurl4" };

#define FIND(name) LIBRARY_FIND(curl, &library, curl_, name)
	LIBCURL_FUNCTIONS(FIND)
#undef FIND
	if (library_check(&library, e) < 0)
		return NULL;
	if (curl.global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK)
		return &curl;
	err_set(e, 0, "cannot load %s: it did not start", library.file);
	return NULL;
}
