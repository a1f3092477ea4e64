/* SHA-256, as the lower-case hex that sha256sum prints. */
#pragma once

#include <openssl/types.h>

#include "core/err.h"

#define DIGEST_HEX_LEN 64

struct digest {
	char hex[DIGEST_HEX_LEN + 1];
};

EVP_MD_CTX *digest_begin(void);
void digest_add(EVP_MD_CTX *state, const void *data, size_t len);

/* Adds a whole file, and gives its size. Returns -1 with errno set. */
must_check int digest_add_file(EVP_MD_CTX *state, int fd, uint64_t *size);

/* Frees the state. */
struct digest digest_end(EVP_MD_CTX *state);

struct digest digest_of(const void *data, size_t len);
must_check int digest_of_file(int fd, struct digest *digest, uint64_t *size);

/* Whether text starts with a digest. */
bool digest_is_hex(const char *text);
