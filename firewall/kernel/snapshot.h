/* A fingerprint of the tables as the kernel has them, to compare with later. */
#pragma once

#include <jansson.h>

#include "core/io.h"

/* The longest that a lease may be given for, in milliseconds. */
#define LEASE_MAX_MS 2750

/*
 * An object with a hash for each table, chain, set and object of that table name. What traffic
 * changes is left out: counts, flows, and any lease that will run out in time. NULL on error.
 */
json_t *snapshot_take(int nft, const char *table, struct err *e);

/*
 * The same, where no set has changed under its name since the snapshot earlier. Those are
 * not read again, so the time does not grow with the policy.
 */
json_t *snapshot_update(int nft, const char *table, json_t *earlier, struct err *e);

/* Adds a line for each part that is missing, changed or added. */
void snapshot_compare(json_t *expected, json_t *found, struct names *differences);
