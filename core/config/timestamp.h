/* The settings of [timestamp]. Durations are nanoseconds. */
#pragma once

#include "core/err.h"

struct timestamp_settings {
	char *url;         /* NULL if stamps are only checked */
	char *origin;      /* its scheme, host and port */
	char *ca_file;     /* who may sign a stamp; NULL if none is checked */
	char *tls_ca_file; /* for an https url, or NULL */
	int64_t timeout;
};

/* Checks a filled section as a whole, and sets origin. */
must_check int timestamp_settings_check(struct timestamp_settings *settings, struct err *e);
