/* Checking a sealed bundle against keys that the caller trusts. The bundle may be hostile. */
#pragma once

#include <jansson.h>

#include "evidence/keyring.h"
#include "evidence/spool.h"

enum verify_depth {
	VERIFY_CONTENTS,
	VERIFY_WHOLE, /* also, a dropped segment must be there */
	VERIFY_NAMES, /* of the files, only the manifest is read */
};

struct verification {
	json_t *problems; /* of { file, problem }, with the file escaped; empty if intact */
	json_t *manifest; /* NULL unless the signature vouches for it */
	json_t *listed;   /* hashes by path */
	json_t *in_store; /* paths that are absent, and that the manifest says were dropped */
	json_t *addenda;  /* those that addenda_verify has found intact */
	size_t files;     /* how many matched their hash */
	size_t signer;    /* in the keyring; 0 also if none fits */
	struct digest signed_by; /* that key's fingerprint, or that of one it was rotated to */
	struct digest hash;      /* of SHA256SUMS, or "" */
	struct digest signature_hash;
};

/*
 * Returns 0 if the check ran, whatever it found, and -1 with STATUS_LATER if it could not. With
 * a NULL ring, the list is taken as it stands.
 */
must_check int verify_bundle(const struct bundle_ref *ref, const struct keyring *ring,
			     enum verify_depth depth, struct verification *verification,
			     struct err *e);

/* Turns the first problem, if there is one, into an error with STATUS_FINDING. */
must_check int verification_require_intact(const struct verification *verification, struct err *e);

void verification_free(struct verification *verification);
#define scoped_verification __attribute__((cleanup(verification_free)))
