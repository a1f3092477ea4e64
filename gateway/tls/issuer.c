#include "gateway/tls/issuer.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "core/cursor.h"
#include "core/mem.h"
#include "gateway/tls/certificate.h"

#define LEAVES_MAX 1000
/* What decode/tls_session.c can decrypt. */
#define CIPHERS_1_2                                                                                \
	"ECDHE-ECDSA-AES128-GCM-SHA256:ECDHE-ECDSA-AES256-GCM-SHA384:ECDHE-ECDSA-CHACHA20-"        \
	"POLY1305"
#define CIPHERS_1_3 "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"

struct tls_issuer {
	struct credential intermediate;
	EVP_PKEY *leaf_key;
	SSL_CTX *context;
	struct map leaves; /* a name to its X509 */
};

static void on_key(const SSL *tls, const char *line)
{
	access_log_key(SSL_CTX_get_app_data(SSL_get_SSL_CTX(tls)), line);
}

/* A client that offers no HTTP/1.1 is told so, but a simulation answers whatever it can. */
static int on_protocols(SSL *tls, const unsigned char **chosen, unsigned char *chosen_len,
			const unsigned char *offered, unsigned int len, void *log)
{
	static const char http[] = "http/1.1";

	(void)tls;
	for (struct cursor c = cursor_of(offered, len); c.left;) {
		const struct cursor name = cursor_sized(&c, 1);

		if (name.left == strlen(http) && memcmp(name.at, http, name.left) == 0) {
			*chosen = name.at;
			*chosen_len = (unsigned char)name.left;
			return SSL_TLSEXT_ERR_OK;
		}
	}
	return ((const struct access_log *)log)->simulated ? SSL_TLSEXT_ERR_NOACK
							   : SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* No session is resumed or renegotiated, so each has its own keys, from its own hello. */
static bool set_up(SSL_CTX *context, X509 *intermediate, struct access_log *log)
{
	SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION |
					     SSL_OP_NO_COMPRESSION | SSL_OP_IGNORE_UNEXPECTED_EOF |
					     SSL_OP_CIPHER_SERVER_PREFERENCE |
					     SSL_OP_PRIORITIZE_CHACHA);
	SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_keylog_callback(context, on_key);
	SSL_CTX_set_alpn_select_cb(context, on_protocols, log);
	return SSL_CTX_set_app_data(context, log) && SSL_CTX_set_num_tickets(context, 0) &&
	       SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) &&
	       SSL_CTX_set_cipher_list(context, CIPHERS_1_2) &&
	       SSL_CTX_set_ciphersuites(context, CIPHERS_1_3) && X509_up_ref(intermediate) &&
	       SSL_CTX_add_extra_chain_cert(context, intermediate);
}

struct tls_issuer *tls_issuer_open(const char *pem, struct access_log *log, struct err *e)
{
	struct tls_issuer *issuer = mem_zeroed(1, sizeof(*issuer));

	issuer->leaves.value_size = sizeof(X509 *);
	issuer->leaf_key = certificate_new_key();
	issuer->context = SSL_CTX_new(TLS_server_method());
	if (issuer->context && credential_read(&issuer->intermediate, pem) &&
	    set_up(issuer->context, issuer->intermediate.certificate, log))
		return issuer;
	err_set(e, 0, "cannot set up TLS: %s", tls_failure_text());
	tls_issuer_close(issuer);
	return NULL;
}

static void forget_oldest(struct tls_issuer *issuer)
{
	X509 **leaf = map_first(&issuer->leaves);

	X509_free(*leaf);
	map_remove(&issuer->leaves, leaf);
}

void tls_issuer_close(struct tls_issuer *issuer)
{
	if (!issuer)
		return;
	while (issuer->leaves.count)
		forget_oldest(issuer);
	SSL_CTX_free(issuer->context);
	EVP_PKEY_free(issuer->leaf_key);
	credential_free(&issuer->intermediate);
	free(issuer);
}

SSL *tls_issuer_session(struct tls_issuer *issuer, const char *name)
{
	if (issuer->leaves.count == LEAVES_MAX)
		forget_oldest(issuer);
	X509 **leaf = map_add_text(&issuer->leaves, name, NULL);
	SSL *tls = mem_must(SSL_new(issuer->context));

	if (!*leaf)
		*leaf = certificate_for_host(&issuer->intermediate, issuer->leaf_key, name);
	if (!*leaf || !SSL_use_certificate(tls, *leaf) ||
	    !SSL_use_PrivateKey(tls, issuer->leaf_key)) {
		SSL_free(tls);
		return NULL;
	}
	SSL_set_accept_state(tls);
	return tls;
}

const char *tls_failure_text(void)
{
	const char *text = ERR_reason_error_string(ERR_peek_error());

	return text ? text : "the connection ended";
}

bool tls_failure_is_refusal(void)
{
	static const int alerts[] = { SSL_AD_BAD_CERTIFICATE,     SSL_AD_UNSUPPORTED_CERTIFICATE,
				      SSL_AD_CERTIFICATE_REVOKED, SSL_AD_CERTIFICATE_EXPIRED,
				      SSL_AD_CERTIFICATE_UNKNOWN, SSL_AD_UNKNOWN_CA,
				      SSL_AD_DECRYPT_ERROR };

	for (size_t i = 0; i < ARRAY_LEN(alerts); i++) {
		if (ERR_GET_REASON(ERR_peek_error()) == SSL_AD_REASON_OFFSET + alerts[i])
			return true;
	}
	return false;
}

bool tls_failure_is_hang_up(void)
{
	const unsigned long error = ERR_peek_error();

	return !error || ERR_SYSTEM_ERROR(error) ||
	       ERR_GET_REASON(error) == SSL_R_UNEXPECTED_EOF_WHILE_READING;
}
