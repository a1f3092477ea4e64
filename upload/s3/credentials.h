/* The store's access key. Only the verbs that talk to the store ever load it. */
#pragma once

#include "core/config/storage.h"

struct credentials {
	char *id;
	char *secret;
	char *token; /* or NULL */
};

/* From the first source in docs/storage.md. Errors have STATUS_USAGE, and quote no value. */
must_check int credentials_load(struct credentials *credentials, const struct store_settings *store,
				struct err *e);

/* A copy of a server's text without any of the three, which servers do echo. */
char *credentials_scrub(const struct credentials *credentials, const char *text);

void credentials_free(struct credentials *credentials);
