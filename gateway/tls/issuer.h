/* The guest's side of an inspected session: a certificate for its name, and its keys in the log. */
#pragma once

#include <openssl/types.h>

#include "gateway/shared/access_log.h"

struct tls_issuer;

/* pem is the run's intermediate and its key. NULL on error. */
struct tls_issuer *tls_issuer_open(const char *pem, struct access_log *log, struct err *e);

/* Sessions that it has made go on. It may be NULL. */
void tls_issuer_close(struct tls_issuer *issuer);

/* A server's session for a valid name, or an address. NULL if no certificate can be made for it. */
SSL *tls_issuer_session(struct tls_issuer *issuer, const char *name);

/* These describe the failure that is in OpenSSL's queue. */
const char *tls_failure_text(void);
bool tls_failure_is_refusal(void); /* of our certificate, by an alert */
bool tls_failure_is_hang_up(void);
