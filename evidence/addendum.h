/*
 * An addendum adds labels or files to a bundle that is sealed, and leaves the bundle as it is. It
 * is sealed like a small bundle. Its manifest names the bundle's hash and the addendum before it,
 * so it fits no other run, and none but the last can be taken away unseen.
 */
#pragma once

#include "evidence/bundle.h"
#include "evidence/item.h"
#include "evidence/verify.h"

struct addendum {
	json_t *labels; /* or NULL */
	const struct attachment *files;
	size_t file_count;
};

/* Signs it with the host's key, and fills in its number. It appears whole or not at all. */
must_check int addendum_add(const struct spool *spool, struct item *run,
			    const struct addendum *addendum, struct err *e);

/* Where a bundle's addenda are: in the state folder, or for any other bundle in PATH.addenda. */
char *addenda_path(const struct spool *spool, const struct bundle_ref *ref);
char *addenda_path_beside(const char *bundle);

/* Checks those in the folder, and adds them and their problems to their bundle's verification. */
must_check int addenda_verify(const char *folder, const struct keyring *ring,
			      struct verification *bundle, struct err *e);

/* { number, time, labels, attachments } of each, unchecked; null if they cannot be listed. */
json_t *addenda_describe(const struct spool *spool, const struct item *run);

/* One of those for people, not yet escaped. The caller frees it. */
char *addendum_format(const json_t *described);
