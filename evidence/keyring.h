/* The public keys that a reader trusts. */
#pragma once

#include "evidence/key.h"

struct keyring {
	struct names paths;
	EVP_PKEY **keys;
};

/* Adds one key, or every *.pub and *.pem in a folder, which must have one. */
must_check int keyring_add(struct keyring *ring, const char *path, struct err *e);

/* Adds this host's keys/ where it has any, and then trusted unless that is NULL. */
must_check int keyring_add_usual(struct keyring *ring, const struct spool *spool,
				 const char *trusted, struct err *e);

/* The index of the key that made the signature, or -1. */
int keyring_signer(const struct keyring *ring, const void *data, size_t len, const void *signature,
		   size_t signature_len);

void keyring_free(struct keyring *ring);
#define scoped_keyring __attribute__((cleanup(keyring_free)))
