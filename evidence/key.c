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

static int write_key(int dir, const EVP_PKEY *key, enum key_half half, struct err *e)
{
	const bool secret = half == HALF_PRIVATE;
	const char *name = secret ? PRIVATE_NAME : PUBLIC_NAME;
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

	return key ? write_key(dir, key, HALF_PRIVATE, e)
		   : err_set(e, 0, "OpenSSL cannot make an Ed25519 key");
}

static int match_public(const struct spool *spool, int dir, const EVP_PKEY *key, struct err *e)
{
	if (absent(dir, PUBLIC_NAME))
		return write_key(dir, key, HALF_PUBLIC, e);
	scoped_free char *path = key_public_path(spool);
	scoped_key EVP_PKEY *published = key_load_public(path, e);

	if (!published)
		return -1;
	if (EVP_PKEY_eq(key, published) != 1)
		return err_set(e, 0,
			       "%s does not belong to " PRIVATE_NAME
			       "; move it away to have it written again",
			       path);
	return 0;
}

EVP_PKEY *key_load_host(const struct spool *spool, struct err *e)
{
	scoped_free char *folder = text_format("%s/keys", spool->path);
	scoped_free char *path = text_format("%s/" PRIVATE_NAME, folder);
	scoped_fd int dir = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (dir < 0) {
		err_set(e, errno, "cannot open %s", folder);
		return NULL;
	}
	/* Two first runs must agree on one key. After that, no start waits for the lock. */
	const bool fresh = absent(dir, PRIVATE_NAME) || absent(dir, PUBLIC_NAME);
	scoped_fd int lock = fresh ? spool_lock(spool, e) : -1;

	if (fresh && lock < 0)
		return NULL;
	if (absent(dir, PRIVATE_NAME) && generate(dir, folder, e) < 0)
		return NULL;
	EVP_PKEY *key = read_key(path, HALF_PRIVATE, e);

	if (key && match_public(spool, dir, key, e) < 0)
		key_release(&key);
	return key;
}

EVP_PKEY *key_load_private(const char *path, struct err *e)
{
	return read_key(path, HALF_PRIVATE, e);
}

EVP_PKEY *key_load_public(const char *path, struct err *e)
{
	return read_key(path, HALF_PUBLIC, e);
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

struct digest key_fingerprint(const EVP_PKEY *key)
{
	unsigned char *der = NULL;
	const int len = i2d_PUBKEY(key, &der);
	const struct digest digest = digest_of(mem_must(der), (size_t)len);

	OPENSSL_free(der);
	return digest;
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
	scoped_free char *path = text_format("%s/keys/host.key", spool->path);

	return access(path, R_OK) == 0;
}
