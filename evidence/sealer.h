/* The seal of a bundle or an export: its manifest, the list of hashes, and that list's signature.
 */
#pragma once

#include "evidence/key.h"

struct sealer {
	const struct spool *spool;
	int dir;
	const char *path; /* for messages */
	json_t *files;    /* by path, each with its "sha256" and "bytes" */
	/* A bundle's list is sorted, and its space reserved. An export's is in the order of files.
	 */
	bool for_bundle;
};

/*
 * Allocates the three files under hidden names, so that a full disk cannot prevent the seal.
 * Call it again with extra bytes for a manifest that will be unusually large.
 */
must_check int sealer_reserve(const struct sealer *sealer, size_t extra, struct err *e);

/* Whether a path is one of the three, under either name. */
bool sealer_owns(const char *path);

/* Syncs and hashes a file, and adds it to files. */
must_check int sealer_add(const struct sealer *sealer, const char *path, int fd, struct err *e);

/*
 * Writes each whole and durably, in that order. key may be NULL; with one, the manifest gets the
 * host's key rotations. hash becomes that of the list.
 */
must_check int sealer_finish(const struct sealer *sealer, json_t *manifest, EVP_PKEY *key,
			     struct digest *hash, struct err *e);
