/* Ending a bundle: accounting for every file in it, and then handing it to sealer.h. */
#pragma once

#include "evidence/bundle.h"
#include "evidence/item.h"
#include "evidence/ledger.h"

struct seal {
	int64_t ended;
	const char *end_reason;
	bool failed;
};

/*
 * Completes the manifest, signs the bundle, notes that in the ledger and removes its journal. Only
 * files that nobody finished are read. hash becomes the bundle's hash, which is that of its
 * SHA256SUMS. A bundle with on_sealed has its journal retired instead, and on_sealed_start must
 * follow. After an error the journal is still there, so that salvage can try again.
 */
must_check int seal_bundle(struct bundle *bundle, EVP_PKEY *key, const struct seal *seal,
			   struct digest *hash, struct err *e);

/* Notes in the ledger that an open bundle's run is armed, or is discarded after that. */
void seal_note_open(const struct bundle *bundle, EVP_PKEY *key, enum ledger_event event);

/* For a signed bundle that still had its journal, and so may lack its line in the ledger. */
void seal_note_again(const struct spool *spool, const struct item *run);

/*
 * Removes a file that progress_dropped names from an open bundle, and returns 1. Returns 0 if the
 * seal has begun, since the manifest might then not say that the file is gone.
 */
must_check int seal_drop_file(const struct spool *spool, const struct item *item, const char *file,
			      struct err *e);

/* The hash of a sealed bundle on disk. Returns -1 with errno set. */
must_check int seal_read_hash(const char *path, struct digest *hash);
