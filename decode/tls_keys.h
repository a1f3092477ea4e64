/* The secrets of TLS sessions, from the lines of a key log as NSS defines it. */
#pragma once

#include <stdint.h>

#include "core/map.h"

#define TLS_RANDOM_SIZE 32
#define TLS_SECRET_MAX 48
#define TLS_SESSIONS_MAX 200000

enum tls_sender {
	TLS_CLIENT,
	TLS_SERVER,
	TLS_SENDERS,
};

/* In TLS 1.2 both are the master secret. */
struct tls_secrets {
	uint8_t of[TLS_SENDERS][TLS_SECRET_MAX];
};

/* A zeroed struct has none. */
struct tls_keys {
	struct map by_random;
};

/* Passes over a line that is of no use. False if it is left out because there are too many. */
bool tls_keys_add_line(struct tls_keys *keys, const char *line);

/* By the ClientHello's random. NULL if the session is not among them. */
const struct tls_secrets *tls_keys_find(const struct tls_keys *keys,
					const uint8_t random[TLS_RANDOM_SIZE]);

void tls_keys_free(struct tls_keys *keys);
