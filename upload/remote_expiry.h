/* Expiring our keys ourselves, for a store that has no lifecycle rules. */
#pragma once

#include "evidence/sweep.h"
#include "upload/s3/store.h"

/* Bundles, exports, samples and abandoned parts, of every host that shares the prefixes. */
must_check int remote_expiry_run(struct sweep *sweep, struct store *store, struct err *e);
