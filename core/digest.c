#include "core/digest.h"

#include <openssl/evp.h>

#include "core/io.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"

/* Going on without a hash would seal a false list. */
static void must(int result)
{
	if (result != 1) {
		log_line("OpenSSL cannot compute SHA-256; check its configuration");
		abort();
	}
}

EVP_MD_CTX *digest_begin(void)
{
	EVP_MD_CTX *state = mem_must(EVP_MD_CTX_new());

	must(EVP_DigestInit_ex(state, EVP_sha256(), NULL));
	return state;
}

void digest_add(EVP_MD_CTX *state, const void *data, size_t len)
{
	must(EVP_DigestUpdate(state, data, len));
}

int digest_add_file(EVP_MD_CTX *state, int fd, uint64_t *size)
{
	uint8_t block[64 * 1024];
	ssize_t n;

	for (*size = 0; (n = io_read_at(fd, block, sizeof(block), *size)) > 0; *size += (size_t)n)
		digest_add(state, block, (size_t)n);
	return n < 0 ? -1 : 0;
}

struct digest digest_end(EVP_MD_CTX *state)
{
	uint8_t raw[DIGEST_HEX_LEN / 2];
	struct digest digest;

	must(EVP_DigestFinal_ex(state, raw, NULL));
	EVP_MD_CTX_free(state);
	text_hex(digest.hex, raw, sizeof(raw));
	return digest;
}

struct digest digest_of(const void *data, size_t len)
{
	EVP_MD_CTX *state = digest_begin();

	digest_add(state, data, len);
	return digest_end(state);
}

int digest_of_file(int fd, struct digest *digest, uint64_t *size)
{
	EVP_MD_CTX *state = digest_begin();

	if (digest_add_file(state, fd, size) < 0) {
		EVP_MD_CTX_free(state);
		return -1;
	}
	*digest = digest_end(state);
	return 0;
}

bool digest_is_hex(const char *text)
{
	return strspn(text, TEXT_HEX_DIGITS) >= DIGEST_HEX_LEN;
}
