/* The settings of [notify]. Durations are nanoseconds. */
#pragma once

#include "core/err.h"

struct notify_settings {
	char *url;    /* NULL if nobody is told */
	char *origin; /* its scheme, host and port; the rest may be a secret */
	char *secret_file;
	char *ca_file;
	char *allow_http;
	int64_t link_expires;
	int64_t timeout;
};

/* Checks a filled section as a whole, and sets origin. */
must_check int notify_settings_check(struct notify_settings *settings, struct err *e);
