/* Making certificates: the host's root, a run's intermediate, and a leaf for each name. */
#pragma once

#include <openssl/types.h>

#include "core/clock.h"
#include "core/io.h"

/* A certificate with its key. A zeroed struct has neither. */
struct credential {
	X509 *certificate;
	EVP_PKEY *key;
};

void credential_free(struct credential *credential);
#define scoped_credential __attribute__((cleanup(credential_free)))

/* Takes the first certificate and the first key of a text in PEM. False unless they are a pair. */
must_check bool credential_read(struct credential *credential, const char *pem);

/* The certificate in PEM, and if asked the key after it. The caller frees it. */
char *credential_write(const struct credential *credential, bool with_key);

EVP_PKEY *certificate_new_key(void);

/* All of these return NULL if OpenSSL fails. */
X509 *certificate_for_root(EVP_PKEY *key, const char *host);

/* An intermediate is good for this long before and after it is made, since guests' clocks are off.
 */
#define INTERMEDIATE_LIFE (2 * DAY)

/* It can vouch only for these names and what is below them; with NULL, for any. */
X509 *certificate_for_run(const struct credential *root, EVP_PKEY *key, const char *guest,
			  const struct names *names);

/* name is a host name or an address. It lasts as long as its issuer. */
X509 *certificate_for_host(const struct credential *issuer, EVP_PKEY *key, const char *name);
