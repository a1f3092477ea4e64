#include "gateway/tls/trust.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "core/buffer.h"
#include "core/io.h"
#include "core/map.h"
#include "core/mem.h"
#include "core/text.h"
#include "gateway/tls/certificate.h"

#define READ_AHEAD ((size_t)64 * 1024)
#define SERVERS_MAX 256
#define GROUP_TO_LEARN (-1)

struct tls_trust {
	char *public_roots; /* these two may be NULL */
	char *private_roots;
	SSL_CTX *context;   /* NULL until it is needed */
	struct map servers; /* a name to its struct known_server */
};

/* What makes the next handshake with a server shorter. */
struct known_server {
	SSL_SESSION *session; /* its last, which these roots verified */
	int group;            /* of key exchange, if it had to ask for that one; or 0 */
};

static void forget(struct tls_trust *trust, struct known_server *server)
{
	SSL_SESSION_free(server->session);
	map_remove(&trust->servers, server);
}

/* NULL for a session that began under other roots, before a reload. */
static const char *name_of(const struct tls_trust *trust, const SSL *tls)
{
	return SSL_get_SSL_CTX(tls) == trust->context
		       ? SSL_get_servername(tls, TLSEXT_NAMETYPE_host_name)
		       : NULL;
}

static struct known_server *server_of(const SSL *tls)
{
	struct tls_trust *trust = SSL_get_app_data(tls);
	const char *name = name_of(trust, tls);

	if (name && trust->servers.count == SERVERS_MAX)
		forget(trust, map_first(&trust->servers));
	return name ? map_add_text(&trust->servers, name, NULL) : NULL;
}

/* A copy, since OpenSSL spoils the session of a connection that is closed without a word. */
static int on_session(SSL *tls, SSL_SESSION *session)
{
	struct known_server *server = server_of(tls);

	if (server) {
		SSL_SESSION_free(server->session);
		server->session = mem_must(SSL_SESSION_dup(session));
	}
	return 0;
}

/* A hello is only written with a cipher chosen if it is the second, after a HelloRetryRequest. */
static void on_progress(const SSL *tls, int where, int result)
{
	(void)result;
	if (where != SSL_CB_CONNECT_LOOP || SSL_get_state(tls) != TLS_ST_CW_CLNT_HELLO ||
	    !SSL_get_pending_cipher(tls))
		return;
	struct known_server *server = server_of(tls);

	if (server)
		server->group = GROUP_TO_LEARN;
}

static bool use_what_is_known(const struct tls_trust *trust, SSL *tls, const char *name)
{
	struct known_server *server = map_find_text(&trust->servers, name);

	if (!server)
		return true;
	SSL_SESSION *copy = server->session ? mem_must(SSL_SESSION_dup(server->session)) : NULL;
	const bool resumes = !copy || SSL_set_session(tls, copy);

	SSL_SESSION_free(copy);
	return resumes && (server->group <= 0 || SSL_set1_groups(tls, &server->group, 1));
}

void tls_trust_note_handshake(struct tls_trust *trust, SSL *tls)
{
	const char *name = name_of(trust, tls);
	struct known_server *server = name ? map_find_text(&trust->servers, name) : NULL;

	if (!server)
		return;
	if (!SSL_is_init_finished(tls)) {
		forget(trust, server);
	} else if (server->group == GROUP_TO_LEARN) {
		const int group = (int)SSL_get_negotiated_group(tls);

		server->group = group & TLSEXT_nid_unknown ? 0 : group;
	}
}

static char *read_text(const char *path)
{
	scoped_fd int fd = open(path, O_RDONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);

	return fd < 0 ? NULL : io_slurp(fd, TRUST_FILE_MAX, NULL);
}

/* On a host without the file, every public server fails verification, and the log says so. */
struct tls_trust *tls_trust_open(void)
{
	struct tls_trust *trust = mem_zeroed(1, sizeof(*trust));

	trust->servers.value_size = sizeof(struct known_server);
	trust->public_roots = read_text(X509_get_default_cert_file());
	return trust;
}

void tls_trust_set_private(struct tls_trust *trust, const char *pem)
{
	if (text_equal(pem ? pem : "", trust->private_roots ? trust->private_roots : ""))
		return;
	free(trust->private_roots);
	trust->private_roots = pem ? text_copy(pem) : NULL;
	SSL_CTX_free(trust->context);
	trust->context = NULL;
	while (trust->servers.count)
		forget(trust, map_first(&trust->servers));
}

static bool add_roots(X509_STORE *store, const char *pem)
{
	BIO *source = mem_must(BIO_new_mem_buf(pem ? pem : "", -1));
	bool added = true;

	for (X509 *root; (root = PEM_read_bio_X509(source, NULL, NULL, NULL)); X509_free(root))
		added &= X509_STORE_add_cert(store, root) == 1;
	BIO_free(source);
	return added;
}

static SSL_CTX *make_context(const struct tls_trust *trust)
{
	static const unsigned char protocols[] = "\010http/1.1";
	SSL_CTX *context = mem_must(SSL_CTX_new(TLS_client_method()));
	X509_STORE *store = SSL_CTX_get_cert_store(context);

	SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
	SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
	SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
	SSL_CTX_sess_set_new_cb(context, on_session);
	SSL_CTX_set_info_callback(context, on_progress);
	SSL_CTX_set_default_read_buffer_len(context, READ_AHEAD);
	/* With this flag, a private CA need not be a root. */
	if (X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN) &&
	    add_roots(store, trust->public_roots) && add_roots(store, trust->private_roots) &&
	    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) &&
	    SSL_CTX_set_alpn_protos(context, protocols, sizeof(protocols) - 1) == 0)
		return context;
	SSL_CTX_free(context);
	return NULL;
}

SSL *tls_trust_session(struct tls_trust *trust, const char *name)
{
	scoped_free char *sni = text_copy(name);

	if (!trust->context)
		trust->context = make_context(trust);
	if (!trust->context)
		return NULL;
	SSL *tls = mem_must(SSL_new(trust->context));

	SSL_set_connect_state(tls);
	SSL_set_hostflags(tls, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
	if (SSL_set_tlsext_host_name(tls, sni) && SSL_set1_host(tls, name) &&
	    SSL_set_app_data(tls, trust) && use_what_is_known(trust, tls, name))
		return tls;
	SSL_free(tls);
	return NULL;
}

const char *tls_trust_complaint(const SSL *tls)
{
	const long result = SSL_get_verify_result(tls);

	return result == X509_V_OK ? NULL : X509_verify_cert_error_string(result);
}

/* Only the certificates, since such a file often has a key in it too. */
char *tls_trust_read_file(const char *path, struct err *e)
{
	scoped_free char *text = read_text(path);
	scoped_buffer struct buffer roots = { 0 };

	if (!text) {
		err_usage(e, "upstream_ca_file: cannot read %s: %s", path, strerror(errno));
		return NULL;
	}
	BIO *source = mem_must(BIO_new_mem_buf(text, -1));

	ERR_clear_error();
	for (X509 *root; (root = PEM_read_bio_X509(source, NULL, NULL, NULL)); X509_free(root)) {
		scoped_free char *pem = credential_write(&(struct credential){ root }, false);

		buffer_text(&roots, pem);
	}
	BIO_free(source);
	if (roots.len && ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE)
		return buffer_take(&roots);
	err_usage(e,
		  "upstream_ca_file: %s is not certificates in PEM form; convert it with 'openssl "
		  "x509'",
		  path);
	return NULL;
}
