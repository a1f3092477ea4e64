#include "upload/s3/body.h"

#include <errno.h>
#include <openssl/evp.h>
#include <string.h>

#include "core/io.h"
#include "core/mem.h"

static EVP_MD_CTX *md5_begin(void)
{
	EVP_MD_CTX *state = mem_must(EVP_MD_CTX_new());
	/* A checksum against accidents, which FIPS mode need not forbid. */
	EVP_MD *md5 = mem_must(EVP_MD_fetch(NULL, "MD5", "-fips"));

	EVP_DigestInit_ex(state, md5, NULL);
	EVP_MD_free(md5);
	return state;
}

/* If this failed the value would be wrong, and the server would refuse the body. */
static void md5_end(EVP_MD_CTX *state, struct body *body)
{
	uint8_t raw[16] = { 0 };

	EVP_DigestFinal_ex(state, raw, NULL);
	EVP_MD_CTX_free(state);
	EVP_EncodeBlock((uint8_t *)body->md5, raw, sizeof(raw));
}

struct body body_of_bytes(const char *data, size_t len)
{
	struct body body = { .data = data, .size = len, .sha256 = digest_of(data, len) };
	EVP_MD_CTX *md5 = md5_begin();

	digest_add(md5, data, len);
	md5_end(md5, &body);
	return body;
}

struct body body_of_text(const char *text)
{
	return body_of_bytes(text, strlen(text));
}

int body_of_span(struct body *body, int fd, uint64_t offset, uint64_t size, EVP_MD_CTX *whole,
		 struct err *e)
{
	EVP_MD_CTX *sha256 = digest_begin();
	EVP_MD_CTX *md5 = md5_begin();
	uint8_t block[64 * 1024];
	uint64_t done = 0;
	ssize_t n = 0;

	for (; done < size; done += (uint64_t)n) {
		n = io_read_at(fd, block, size - done < sizeof(block) ? size - done : sizeof(block),
			       offset + done);
		if (n <= 0)
			break;
		digest_add(sha256, block, (size_t)n);
		digest_add(md5, block, (size_t)n);
		if (whole)
			digest_add(whole, block, (size_t)n);
	}
	const int cause = n < 0 ? errno : ENODATA;

	*body = (struct body){
		.fd = fd, .offset = offset, .size = size, .sha256 = digest_end(sha256)
	};
	md5_end(md5, body);
	return done < size ? err_set(e, cause, "cannot read it") : 0;
}
