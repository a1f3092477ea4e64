/*
 * A rotation is a statement, signed by the old key, that names the new one. keys/rotations.json has
 * them all, oldest first. The latest travel with whatever the host signs, so that a reader who
 * trusts an earlier key needs nothing else to follow.
 */
#pragma once

#include <jansson.h>

#include "evidence/key.h"

/* The member of a manifest or a ledger line that carries them, and how many it does. */
#define KEY_ROTATIONS "key_rotations"
#define KEY_ROTATIONS_CARRIED 64

struct key_change {
	struct digest old;
	struct digest fresh;
};

/* Gives the two fingerprints. */
must_check int key_rotate(const struct spool *spool, struct key_change *change, struct err *e);

/* An array, or NULL with errno set, which is ENOENT on a host that has never rotated. */
json_t *key_rotations_read(const struct spool *spool);

/* The latest of those, or NULL. */
json_t *key_rotations_to_carry(const struct spool *spool);

/* The key that a statement retires or brings in, unchecked; or NULL. */
EVP_PKEY *key_rotation_old(const json_t *statement);
EVP_PKEY *key_rotation_new(const json_t *statement);
