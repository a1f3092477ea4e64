/* The "scheme://host[:port]" of a server that the host itself calls. */
#pragma once

#include "core/err.h"

/*
 * Checks it, and brings it into that form in place. Plain HTTP is for loopback, and for the host in
 * allow_http, which may be NULL. key is the setting's, for messages.
 */
must_check int origin_check(char *origin, const char *key, const char *allow_http, struct err *e);

/*
 * The same for a whole URL, whose origin it gives; the caller frees that either way. With any_http,
 * plain HTTP is for every host.
 */
must_check int origin_of_url(const char *url, const char *allow_http, bool any_http, char **origin,
			     struct err *e);

/* These two take one that has been checked. */
bool origin_is_address(const char *origin);
bool origin_is_loopback(const char *origin);

/* Whether it could be a host's name, or a part of one. */
bool origin_is_label(const char *text);
