/* The server's side of an inspected session: whom the gateway believes. */
#pragma once

#include <openssl/types.h>

#include "core/err.h"

#define TRUST_FILE_MAX ((size_t)4 * 1024 * 1024)

struct tls_trust;

/*
 * Reads the host's own file of roots, since no file can be opened later. Parsing that takes long,
 * and is left to the first session, so that a run which makes none starts no later.
 */
struct tls_trust *tls_trust_open(void);

/* These are trusted too, in place of any that were added before. pem may be NULL. */
void tls_trust_set_private(struct tls_trust *trust, const char *pem);

/* A client's session that fails unless the server proves the name. NULL if OpenSSL fails. */
SSL *tls_trust_session(struct tls_trust *trust, const char *name);

/* Call it when a handshake is over. After a failure the next one starts from nothing. */
void tls_trust_note_handshake(struct tls_trust *trust, SSL *tls);

/* Why a session did not believe its server, or NULL if that was not its trouble. */
const char *tls_trust_complaint(const SSL *tls);

/* Reads upstream_ca_file, which must hold a certificate. The caller frees it. NULL on error. */
char *tls_trust_read_file(const char *path, struct err *e);
