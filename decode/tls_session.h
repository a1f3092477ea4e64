/*
 * Decrypts a recorded session that the gateway served, from the end of its ClientHello on. libssl
 * can only take part in a session, so the records are taken apart here and OpenSSL does the rest.
 * It knows just the suites that the gateway offers.
 */
#pragma once

#include <openssl/types.h>

#include "core/buffer.h"
#include "decode/reassembly.h"
#include "decode/tls_keys.h"

#define TLS_NONCE_SIZE 12

struct tls_direction {
	uint32_t start; /* the TCP sequence number of its first byte */
	struct reassembly reassembly;
	struct buffer record;
	EVP_CIPHER_CTX *cipher; /* NULL until its records are encrypted */
	uint8_t iv[TLS_NONCE_SIZE];
	uint64_t number; /* of the next record under this key */
	unsigned int passed_over;
	bool has_decrypted;
};

typedef void tls_plain_sink(void *context, enum tls_sender sender, struct cursor plain);

/* Zero it, and set the first four and each direction's start. */
struct tls_session {
	struct tls_secrets secrets;
	uint8_t client_random[TLS_RANDOM_SIZE];
	tls_plain_sink *sink;
	void *context;
	uint8_t server_random[TLS_RANDOM_SIZE];
	const struct tls_suite *suite; /* NULL until the ServerHello */
	struct tls_direction from[TLS_SENDERS];
	bool lost; /* nothing more can be decrypted */
};

/* A TCP segment. */
void tls_session_add(struct tls_session *session, enum tls_sender sender, uint32_t sequence,
		     struct cursor bytes);

/* The memory that it holds beside itself. */
size_t tls_session_held(const struct tls_session *session);

/* Whether bytes wait behind a hole. */
bool tls_session_has_hole(const struct tls_session *session);

void tls_session_free(struct tls_session *session);
