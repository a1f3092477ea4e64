/* The public keys that a reader trusts. */
#pragma once

#include <jansson.h>

#include "evidence/key.h"

struct keyring {
	struct names paths; /* a key that a rotation led to has the path of the one before it */
	EVP_PKEY **keys;
	struct digest *fingerprints;
};

/* Adds one that is loaded already, and takes a reference to it. */
void keyring_add_key(struct keyring *ring, const char *path, EVP_PKEY *key);

/* Adds one key, or every *.pub and *.pem in a folder, which must have one. */
must_check int keyring_add(struct keyring *ring, const char *path, struct err *e);

/* Adds this host's keys/ where it has any, and then trusted unless that is NULL. */
must_check int keyring_add_usual(struct keyring *ring, const struct spool *spool,
				 const char *trusted, struct err *e);

/* Adds host.pub and the keys that it has succeeded, as far as they can be read. */
void keyring_add_own(struct keyring *ring, const struct spool *spool);

/* Adds each key that one in the ring was rotated to. rotations may be anything, or NULL. */
void keyring_follow(struct keyring *ring, const json_t *rotations);

/* Fills a zeroed ring with the same keys. */
void keyring_copy(struct keyring *copy, const struct keyring *ring);

/* The index of the key with that fingerprint, or -1. */
int keyring_find(const struct keyring *ring, const char *fingerprint);

/* The index of the key that made the signature, or -1. */
int keyring_signer(const struct keyring *ring, const void *data, size_t len, const void *signature,
		   size_t signature_len);

void keyring_free(struct keyring *ring);
#define scoped_keyring __attribute__((cleanup(keyring_free)))
