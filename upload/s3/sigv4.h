/*
 * AWS Signature Version 4. libcurl's own signer is wrong for streamed bodies and queries in 7.88,
 * and for a plus in a query in 8.14.
 */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "upload/s3/credentials.h"

struct signing {
	const struct credentials *credentials;
	const char *region;
	const char *service;
	int64_t now; /* wall */
	const char *method;
	const char *path; /* encoded */
};

/* All of these return text that the caller frees. */
char *sigv4_encode(const char *text, bool keep_slash);

/* An object of texts, which may be NULL, as an encoded and sorted query. */
char *sigv4_query(const json_t *query);

/* Adds x-amz-date, the token and authorization to headers, whose names are in lower case. */
void sigv4_sign(const struct signing *signing, const char *query, json_t *headers,
		const char *payload_hash);

/* The query of a presigned URL. */
char *sigv4_presign(const struct signing *signing, const char *host, int64_t lifetime);
