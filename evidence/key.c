#include "evidence/key.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <unistd.h>

#include "core/mem.h"
#include "core/text.h"

#define PRIVATE_NAME "host.key"
#define PUBLIC_NAME "host.pub"
#define PEM_MAX 16384
#define PUBLIC_SIZE 32

/* RFC 8410. OpenSSL's encoders take longer to start than all that a ledger line needs. */
struct public_der {
	uint8_t header[12];
	uint8_t key[PUBLIC_SIZE];
};

static const struct public_der der_form = { { 0x30, 0x2a, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70,
					      0x03, 0x21, 0x00 } };

enum key_half {
	HALF_PUBLIC,
	HALF_PRIVATE,
};

static EVP_PKEY *read_key(const char *path, enum key_half half, struct err *e)
{
	scoped_fd int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
	size_t len;
	scoped_free char *pem = fd < 0 ? NULL : io_slurp(fd, PEM_MAX, &len);

	if (!pem) {
		err_set(e, errno, "cannot read the key %s", path);
		return NULL;
	}
	/* An empty passphrase keeps OpenSSL from prompting inside a hook. */
	char passphrase[] = "";
	BIO *source = mem_must(BIO_new_mem_buf(pem, (int)len));
	EVP_PKEY *key = half == HALF_PRIVATE
				? PEM_read_bio_PrivateKey(source, NULL, NULL, passphrase)
				: PEM_read_bio_PUBKEY(source, NULL, NULL, passphrase);

	BIO_free(source);
	OPENSSL_cleanse(pem, len);
	if (key && EVP_PKEY_is_a(key, "ED25519"))
		return key;
	EVP_PKEY_free(key);
	err_set(e, 0, "%s is not an Ed25519 %s key in PEM form", path,
		half == HALF_PRIVATE ? "private" : "public");
	return NULL;
}

static int write_key(int dir, const char *name, const EVP_PKEY *key, enum key_half half,
		     struct err *e)
{
	const bool secret = half == HALF_PRIVATE;
	BIO *sink = mem_must(BIO_new(BIO_s_secmem()));
	const int encoded = secret ? PEM_write_bio_PrivateKey(sink, key, NULL, NULL, 0, NULL, NULL)
				   : PEM_write_bio_PUBKEY(sink, key);
	char *pem = NULL;
	int result = 0;

	if (encoded != 1 || BIO_write(sink, "", 1) != 1 || BIO_get_mem_data(sink, &pem) <= 0)
		result = err_set(e, 0, "OpenSSL cannot encode %s", name);
	else if (io_replace(dir, name, pem, secret ? 0600 : 0644, true) < 0)
		result = err_set(e, errno, "cannot write keys/%s", name);
	BIO_free(sink);
	return result;
}

static bool absent(int dir, const char *name)
{
	return faccessat(dir, name, F_OK, 0) < 0 && errno == ENOENT;
}

static int generate(int dir, const char *folder, struct err *e)
{
	/* A new pair would replace the only key that vouches for the older bundles. */
	if (!absent(dir, PUBLIC_NAME))
		return err_set(e, 0,
			       "%s has " PUBLIC_NAME " but no " PRIVATE_NAME
			       "; restore it, or move " PUBLIC_NAME
			       " away (and keep it for older bundles) to start a new pair",
			       folder);
	scoped_key EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");

	return key ? write_key(dir, PRIVATE_NAME, key, HALF_PRIVATE, e)
		   : err_set(e, 0, "OpenSSL cannot make an Ed25519 key");
}

static char *retired_name(const EVP_PKEY *key)
{
	return text_format("retired-%.16s.pub", key_fingerprint(key).hex);
}

static EVP_PKEY *read_half(const char *folder, enum key_half half, struct err *e)
{
	scoped_free char *path =
		text_format("%s/%s", folder, half == HALF_PRIVATE ? PRIVATE_NAME : PUBLIC_NAME);

	return read_key(path, half, e);
}

static int match_public(int dir, const char *folder, const EVP_PKEY *key, struct err *e)
{
	if (absent(dir, PUBLIC_NAME))
		return write_key(dir, PUBLIC_NAME, key, HALF_PUBLIC, e);
	scoped_key EVP_PKEY *published = read_half(folder, HALF_PUBLIC, e);

	if (!published)
		return -1;
	if (EVP_PKEY_eq(key, published) == 1)
		return 0;
	scoped_free char *retired = retired_name(published);

	/* A rotation was killed between the two files. */
	if (!absent(dir, retired))
		return write_key(dir, PUBLIC_NAME, key, HALF_PUBLIC, e);
	return err_set(e, 0,
		       "%s/" PUBLIC_NAME " does not belong to " PRIVATE_NAME
		       "; move it away to have it written again",
		       folder);
}

static EVP_PKEY *read_sound_pair(const char *folder)
{
	scoped_key EVP_PKEY *published = read_half(folder, HALF_PUBLIC, ERR_IGNORED);
	EVP_PKEY *key = published ? read_half(folder, HALF_PRIVATE, ERR_IGNORED) : NULL;

	if (key && EVP_PKEY_eq(key, published) != 1)
		key_release(&key);
	return key;
}

EVP_PKEY *key_load_host(const struct spool *spool, struct err *e)
{
	scoped_free char *folder = text_format("%s/keys", spool->path);
	EVP_PKEY *key = read_sound_pair(folder);

	if (key)
		return key;
	scoped_fd int dir = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (dir < 0) {
		err_set(e, errno, "cannot open %s", folder);
		return NULL;
	}
	/* Two first runs must agree on one key, and a rotation may be under way. */
	scoped_fd int lock = spool_lock(spool, e);

	if (lock < 0 || (absent(dir, PRIVATE_NAME) && generate(dir, folder, e) < 0))
		return NULL;
	key = read_half(folder, HALF_PRIVATE, e);
	if (key && match_public(dir, folder, key, e) < 0)
		key_release(&key);
	return key;
}

void key_reload_host(const struct spool *spool, EVP_PKEY **key)
{
	EVP_PKEY *current = key_host_is_readable(spool) ? key_load_host(spool, ERR_IGNORED) : NULL;

	if (!current)
		return;
	key_release(key);
	*key = current;
}

int key_replace_host(const struct spool *spool, const EVP_PKEY *old, const EVP_PKEY *fresh,
		     struct err *e)
{
	scoped_free char *folder = text_format("%s/keys", spool->path);
	scoped_free char *retired = retired_name(old);
	scoped_fd int dir = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (dir < 0)
		return err_set(e, errno, "cannot open %s", folder);
	if (write_key(dir, retired, old, HALF_PUBLIC, e) < 0 ||
	    write_key(dir, PRIVATE_NAME, fresh, HALF_PRIVATE, e) < 0)
		return -1;
	return write_key(dir, PUBLIC_NAME, fresh, HALF_PUBLIC, e);
}

EVP_PKEY *key_load_private(const char *path, struct err *e)
{
	return read_key(path, HALF_PRIVATE, e);
}

EVP_PKEY *key_load_public(const char *path, struct err *e)
{
	return read_key(path, HALF_PUBLIC, e);
}

char *key_private_path(const struct spool *spool)
{
	return text_format("%s/keys/" PRIVATE_NAME, spool->path);
}

char *key_public_path(const struct spool *spool)
{
	return text_format("%s/keys/" PUBLIC_NAME, spool->path);
}

void key_release(EVP_PKEY **key)
{
	EVP_PKEY_free(*key);
	*key = NULL;
}

static struct public_der der_of(const EVP_PKEY *key)
{
	struct public_der der = der_form;
	size_t len = sizeof(der.key);

	mem_must(EVP_PKEY_get_raw_public_key(key, der.key, &len) == 1 ? der.key : NULL);
	return der;
}

struct digest key_fingerprint(const EVP_PKEY *key)
{
	const struct public_der der = der_of(key);

	return digest_of(&der, sizeof(der));
}

struct key_text key_format_public(const EVP_PKEY *key)
{
	const struct public_der der = der_of(key);
	struct key_text out;

	EVP_EncodeBlock((uint8_t *)out.text, (const uint8_t *)&der, sizeof(der));
	return out;
}

EVP_PKEY *key_parse_public(const char *text)
{
	const int len = sizeof(struct key_text) - 1;
	uint8_t der[sizeof(struct public_der) + 1]; /* the padding decodes to a byte */

	if (strlen(text) != (size_t)len ||
	    EVP_DecodeBlock(der, (const uint8_t *)text, len) != sizeof(der) ||
	    memcmp(der, der_form.header, sizeof(der_form.header)) != 0)
		return NULL;
	return EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, der + sizeof(der_form.header),
					   PUBLIC_SIZE);
}

int key_sign(EVP_PKEY *key, const void *data, size_t len, uint8_t signature[KEY_SIGNATURE_SIZE],
	     struct err *e)
{
	EVP_MD_CTX *state = mem_must(EVP_MD_CTX_new());
	size_t size = KEY_SIGNATURE_SIZE;
	const bool done = EVP_DigestSignInit(state, NULL, NULL, NULL, key) == 1 &&
			  EVP_DigestSign(state, signature, &size, data, len) == 1;

	EVP_MD_CTX_free(state);
	return done ? 0 : err_set(e, 0, "OpenSSL cannot sign with the host key");
}

bool key_signed(EVP_PKEY *key, const void *data, size_t len, const void *signature,
		size_t signature_len)
{
	EVP_MD_CTX *state = mem_must(EVP_MD_CTX_new());
	const bool good = EVP_DigestVerifyInit(state, NULL, NULL, NULL, key) == 1 &&
			  EVP_DigestVerify(state, signature, signature_len, data, len) == 1;

	EVP_MD_CTX_free(state);
	return good;
}

bool key_host_is_readable(const struct spool *spool)
{
	scoped_free char *path = key_private_path(spool);

	return access(path, R_OK) == 0;
}
