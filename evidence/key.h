/* The host's Ed25519 key: keys/host.key, and keys/host.pub for whoever verifies. Both are PEM. */
#pragma once

#include "core/digest.h"
#include "evidence/spool.h"

#define KEY_SIGNATURE_SIZE 64

/* Loads the private key, and makes the pair on first use. NULL on error. */
EVP_PKEY *key_load_host(const struct spool *spool, struct err *e);
EVP_PKEY *key_load_private(const char *path, struct err *e);
EVP_PKEY *key_load_public(const char *path, struct err *e);
bool key_host_is_readable(const struct spool *spool);
char *key_private_path(const struct spool *spool);
char *key_public_path(const struct spool *spool);

/* For a process that has had the key for a while. It keeps the one it has if none can be loaded. */
void key_reload_host(const struct spool *spool, EVP_PKEY **key);

/*
 * Makes fresh the host's key, and keeps the public half of old as retired-FINGERPRINT.pub. A kill
 * leaves one or the other in force. The caller holds spool_lock.
 */
must_check int key_replace_host(const struct spool *spool, const EVP_PKEY *old,
				const EVP_PKEY *fresh, struct err *e);

void key_release(EVP_PKEY **key);
#define scoped_key __attribute__((cleanup(key_release)))

/* The SHA-256 of the public key in DER form. */
struct digest key_fingerprint(const EVP_PKEY *key);

struct key_text {
	char text[61];
};

/* The public key as the middle line of its PEM form, and back. NULL for any other text. */
struct key_text key_format_public(const EVP_PKEY *key);
EVP_PKEY *key_parse_public(const char *text);

must_check int key_sign(EVP_PKEY *key, const void *data, size_t len,
			uint8_t signature[KEY_SIGNATURE_SIZE], struct err *e);
must_check bool key_signed(EVP_PKEY *key, const void *data, size_t len, const void *signature,
			   size_t signature_len);
