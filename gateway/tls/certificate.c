#include "gateway/tls/certificate.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "core/address.h"
#include "core/buffer.h"
#include "core/mem.h"
#include "core/text.h"

#define SERIAL_BITS 127
#define COMMON_NAME_MAX 64
#define ROOT_BACKDATED (365 * DAY)
#define ROOT_LIFE (20 * (365 * DAY))

struct extension {
	int kind;
	const char *value; /* as in OpenSSL's configuration; NULL for none */
};

struct draft {
	const char *common_name;
	EVP_PKEY *key;
	const struct credential *issuer; /* NULL if it signs itself */
	int64_t before, after;           /* now; both 0 for the issuer's times */
	struct extension extensions[4];
};

void credential_free(struct credential *c)
{
	X509_free(c->certificate);
	EVP_PKEY_free(c->key);
	*c = (struct credential){ 0 };
}

bool credential_read(struct credential *c, const char *pem)
{
	/* An empty passphrase keeps OpenSSL from prompting inside a hook. */
	char passphrase[] = "";
	BIO *first = mem_must(BIO_new_mem_buf(pem, -1));
	BIO *second = mem_must(BIO_new_mem_buf(pem, -1));

	c->certificate = PEM_read_bio_X509(first, NULL, NULL, passphrase);
	c->key = PEM_read_bio_PrivateKey(second, NULL, NULL, passphrase);
	BIO_free(first);
	BIO_free(second);
	return c->certificate && c->key && X509_check_private_key(c->certificate, c->key) == 1;
}

char *credential_write(const struct credential *c, bool with_key)
{
	BIO *sink = mem_must(BIO_new(BIO_s_secmem()));
	char *pem = NULL;

	/* Writing to memory fails only for want of it. */
	if (!PEM_write_bio_X509(sink, c->certificate) ||
	    (with_key && !PEM_write_bio_PrivateKey(sink, c->key, NULL, NULL, 0, NULL, NULL)))
		mem_must(NULL);
	const long len = BIO_get_mem_data(sink, &pem);
	char *text = text_format("%.*s", (int)len, pem);

	BIO_free(sink);
	return text;
}

EVP_PKEY *certificate_new_key(void)
{
	return mem_must(EVP_EC_gen("P-256"));
}

static bool add_name_part(X509 *x, const char *part, const char *text)
{
	return X509_NAME_add_entry_by_txt(X509_get_subject_name(x), part, MBSTRING_UTF8,
					  (const unsigned char *)text, -1, -1, 0);
}

static bool set_names(X509 *x, const struct draft *d)
{
	return add_name_part(x, "O", "tapwitness") &&
	       (strlen(d->common_name) > COMMON_NAME_MAX ||
		add_name_part(x, "CN", d->common_name)) &&
	       X509_set_issuer_name(x,
				    X509_get_subject_name(d->issuer ? d->issuer->certificate : x));
}

static bool set_serial(X509 *x)
{
	BIGNUM *serial = mem_must(BN_new());
	const bool done = BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
			  BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(x));

	BN_free(serial);
	return done;
}

static bool set_times(X509 *x, const struct draft *d)
{
	if (!d->after)
		return X509_set1_notBefore(x, X509_get0_notBefore(d->issuer->certificate)) &&
		       X509_set1_notAfter(x, X509_get0_notAfter(d->issuer->certificate));
	return X509_gmtime_adj(X509_getm_notBefore(x), -d->before / SECOND) &&
	       X509_gmtime_adj(X509_getm_notAfter(x), d->after / SECOND);
}

static bool add_extension(X509 *x, X509V3_CTX *context, struct extension given)
{
	if (!given.value)
		return true;
	X509_EXTENSION *made = X509V3_EXT_nconf_nid(NULL, context, given.kind, given.value);
	const bool added = made && X509_add_ext(x, made, -1);

	X509_EXTENSION_free(made);
	return added;
}

/* Strict verifiers, such as Python's from 3.13 on, want both key identifiers. */
static bool add_extensions(X509 *x, const struct draft *d)
{
	X509V3_CTX context = { 0 };

	X509V3_set_ctx(&context, d->issuer ? d->issuer->certificate : x, x, NULL, NULL, 0);
	for (size_t i = 0; i < ARRAY_LEN(d->extensions); i++) {
		if (!add_extension(x, &context, d->extensions[i]))
			return false;
	}
	return add_extension(x, &context,
			     (struct extension){ NID_subject_key_identifier, "hash" }) &&
	       add_extension(x, &context,
			     (struct extension){ NID_authority_key_identifier, "keyid:always" });
}

static X509 *issue(const struct draft *d)
{
	X509 *x = mem_must(X509_new());

	if (X509_set_version(x, X509_VERSION_3) && set_serial(x) && set_names(x, d) &&
	    set_times(x, d) && X509_set_pubkey(x, d->key) && add_extensions(x, d) &&
	    X509_sign(x, d->issuer ? d->issuer->key : d->key, EVP_sha256()) > 0)
		return x;
	X509_free(x);
	return NULL;
}

X509 *certificate_for_root(EVP_PKEY *key, const char *host)
{
	scoped_free char *name = text_format("tapwitness root on %.40s", host);

	return issue(&(struct draft){ name,
				      key,
				      NULL,
				      ROOT_BACKDATED,
				      ROOT_LIFE,
				      { { NID_basic_constraints, "critical,CA:TRUE,pathlen:1" },
					{ NID_key_usage, "critical,keyCertSign,cRLSign" } } });
}

/* Names alone would leave it free to vouch for any address. */
static char *constraints_for(const struct names *names)
{
	struct buffer text = { 0 };

	buffer_text(&text, "critical,excluded;IP:0.0.0.0/0.0.0.0,excluded;IP:::/::");
	for (size_t i = 0; i < names->count; i++)
		buffer_format(&text, ",permitted;DNS:%s", names->items[i]);
	return buffer_take(&text);
}

X509 *certificate_for_run(const struct credential *root, EVP_PKEY *key, const char *guest,
			  const struct names *names)
{
	scoped_free char *name = text_format("tapwitness run of %.40s", guest);
	scoped_free char *constraints = names ? constraints_for(names) : NULL;

	return issue(&(struct draft){ name,
				      key,
				      root,
				      INTERMEDIATE_LIFE,
				      INTERMEDIATE_LIFE,
				      { { NID_basic_constraints, "critical,CA:TRUE,pathlen:0" },
					{ NID_key_usage, "critical,keyCertSign,cRLSign" },
					{ NID_ext_key_usage, "serverAuth" },
					{ NID_name_constraints, constraints } } });
}

X509 *certificate_for_host(const struct credential *issuer, EVP_PKEY *key, const char *name)
{
	struct ip ip;
	scoped_free char *other_name = text_format("%s:%s", ip_try(name, &ip) ? "IP" : "DNS", name);

	return issue(
		&(struct draft){ name, key, issuer,
				 .extensions = { { NID_basic_constraints, "critical,CA:FALSE" },
						 { NID_key_usage, "critical,digitalSignature" },
						 { NID_ext_key_usage, "serverAuth" },
						 { NID_subject_alt_name, other_name } } });
}
