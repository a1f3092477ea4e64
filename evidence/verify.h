/* Checking a sealed bundle against a key that the caller trusts. The bundle may be hostile. */
#pragma once

#include <jansson.h>

#include "evidence/key.h"
#include "evidence/spool.h"

struct verdict {
	json_t *problems;   /* of { file, problem }, with the file escaped; empty if intact */
	json_t *manifest;   /* NULL unless the signature vouches for it */
	size_t files;       /* how many matched their hash */
	struct digest hash; /* of SHA256SUMS, or "" */
};

/* Returns 0 if the check ran, whatever it found, and -1 with STATUS_LATER if it could not. */
must_check int verify_bundle(const struct bundle_ref *ref, EVP_PKEY *key, struct verdict *verdict,
			     struct err *e);
void verdict_free(struct verdict *verdict);
#define scoped_verdict __attribute__((cleanup(verdict_free)))
