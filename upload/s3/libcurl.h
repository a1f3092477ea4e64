/*
 * libcurl, loaded by the worker that talks to the store. Linked in, it and the thirty libraries
 * behind it would be mapped by every hook, supervisor and recorder, none of which may use the
 * network.
 */
#pragma once

#include <curl/curl.h>

#include "core/library.h"

#define LIBCURL_FUNCTIONS(X)                                                                       \
	X(global_init)                                                                             \
	X(easy_init)                                                                               \
	X(easy_cleanup)                                                                            \
	X(easy_reset)                                                                              \
	X(easy_setopt)                                                                             \
	X(easy_perform) X(easy_getinfo) X(easy_strerror) X(slist_append) X(slist_free_all)

struct libcurl {
#define LIBCURL_MEMBER(name) LIBRARY_MEMBER(curl_, name)
	LIBCURL_FUNCTIONS(LIBCURL_MEMBER)
#undef LIBCURL_MEMBER
};

/* Call it before starting threads. NULL on error. */
const struct libcurl *libcurl_load(struct err *e);
