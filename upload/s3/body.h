/* What a request sends: memory or a span of a file, with the two hashes that the server checks. */
#pragma once

#include "core/digest.h"

struct body {
	const char *data; /* or NULL, for a span of fd */
	int fd;
	uint64_t offset;
	uint64_t size;
	struct digest sha256;
	char md5[25]; /* base64 */
};

struct body body_of_bytes(const char *data, size_t len);
struct body body_of_text(const char *text);

/* Reads the span once, also into whole unless that is NULL. Fails if the file is too short. */
must_check int body_of_span(struct body *body, int fd, uint64_t offset, uint64_t size,
			    EVP_MD_CTX *whole, struct err *e);
