#include "upload/s3/sigv4.h"

#include <ctype.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include "core/buffer.h"
#include "core/clock.h"
#include "core/digest.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"

#define ALGORITHM "AWS4-HMAC-SHA256"

struct stamp {
	char text[sizeof("20130524T000000Z")];
};

char *sigv4_encode(const char *text, bool keep_slash)
{
	struct buffer out = { 0 };

	for (; *text; text++) {
		if (isalnum((unsigned char)*text) || strchr(keep_slash ? "-._~/" : "-._~", *text))
			buffer_add(&out, text, 1);
		else
			buffer_format(&out, "%%%02X", (unsigned char)*text);
	}
	return buffer_take(&out);
}

char *sigv4_query(const json_t *query)
{
	scoped_json json_t *copy = json_deep_copy(query);
	scoped_names struct names pairs = { 0 };
	struct buffer out = { 0 };

	/* Joined by a space, which sorts below all that is encoded, they sort by name. */
	json_each_member(copy, name, value) {
		scoped_free char *left = sigv4_encode(name, false);
		scoped_free char *right = sigv4_encode(json_string_value(value), false);

		names_format(&pairs, "%s %s", left, right);
	}
	names_sort(&pairs);
	for (size_t i = 0; i < pairs.count; i++) {
		pairs.items[i][strcspn(pairs.items[i], " ")] = '=';
		buffer_format(&out, "%s%s", i ? "&" : "", pairs.items[i]);
	}
	return buffer_take(&out);
}

static struct stamp stamp_of(int64_t wall)
{
	const time_t seconds = wall / SECOND;
	struct stamp stamp = { "" };
	struct tm parts = { 0 };

	gmtime_r(&seconds, &parts);
	(void)strftime(stamp.text, sizeof(stamp.text), "%Y%m%dT%H%M%SZ", &parts);
	return stamp;
}

static char *scope_of(const struct signing *s)
{
	return text_format("%.8s/%s/%s/aws4_request", stamp_of(s->now).text, s->region, s->service);
}

static void chain(const void *key, size_t key_len, const char *text,
		  uint8_t out[SHA256_DIGEST_LENGTH])
{
	uint8_t result[SHA256_DIGEST_LENGTH];

	memcpy(out,
	       mem_must(HMAC(EVP_sha256(), key, (int)key_len, (const uint8_t *)text, strlen(text),
			     result, NULL)),
	       sizeof(result));
}

static struct digest signature_of(const struct signing *s, const char *canonical)
{
	scoped_free char *scope = scope_of(s);
	scoped_free char *secret = text_format("AWS4%s", s->credentials->secret);
	scoped_free char *statement =
		text_format(ALGORITHM "\n%s\n%s\n%s", stamp_of(s->now).text, scope,
			    digest_of(canonical, strlen(canonical)).hex);
	uint8_t key[SHA256_DIGEST_LENGTH];
	struct digest signature;
	char *rest = scope;

	chain(secret, strlen(secret), strsep(&rest, "/"), key);
	while (rest)
		chain(key, sizeof(key), strsep(&rest, "/"), key);
	chain(key, sizeof(key), statement, key);
	text_hex(signature.hex, key, sizeof(key));
	return signature;
}

/* No value that is sent has outer or doubled spaces, so none needs folding. */
void sigv4_sign(const struct signing *s, const char *query, json_t *headers,
		const char *payload_hash)
{
	scoped_names struct names names = { 0 };
	scoped_buffer struct buffer canonical = { 0 };
	scoped_buffer struct buffer signed_names = { 0 };
	scoped_free char *scope = scope_of(s);

	json_put(headers, "x-amz-date", json_text(stamp_of(s->now).text));
	if (s->credentials->token)
		json_put(headers, "x-amz-security-token", json_text(s->credentials->token));
	json_each_member(headers, name, value)
		names_add(&names, name);
	names_sort(&names);
	buffer_format(&canonical, "%s\n%s\n%s\n", s->method, s->path, query);
	for (size_t i = 0; i < names.count; i++) {
		buffer_format(&canonical, "%s:%s\n", names.items[i],
			      json_get_text(headers, names.items[i]));
		buffer_format(&signed_names, "%s%s", i ? ";" : "", names.items[i]);
	}
	buffer_format(&canonical, "\n%s\n%s", signed_names.data, payload_hash);
	scoped_free char *authorization = text_format(
		ALGORITHM " Credential=%s/%s, SignedHeaders=%s, Signature=%s", s->credentials->id,
		scope, signed_names.data, signature_of(s, canonical.data).hex);

	json_put(headers, "authorization", json_text(authorization));
}

char *sigv4_presign(const struct signing *s, const char *host, int64_t lifetime)
{
	scoped_free char *scope = scope_of(s);
	scoped_free char *credential = text_format("%s/%s", s->credentials->id, scope);
	scoped_free char *seconds = text_format("%" PRId64, lifetime / SECOND);
	scoped_json json_t *fields = json_build(
		"{ss ss ss ss ss ss*}", "X-Amz-Algorithm", ALGORITHM, "X-Amz-Credential",
		credential, "X-Amz-Date", stamp_of(s->now).text, "X-Amz-Expires", seconds,
		"X-Amz-SignedHeaders", "host", "X-Amz-Security-Token", s->credentials->token);
	scoped_free char *query = sigv4_query(fields);
	scoped_free char *canonical = text_format("%s\n%s\n%s\nhost:%s\n\nhost\nUNSIGNED-PAYLOAD",
						  s->method, s->path, query, host);

	return text_format("%s&X-Amz-Signature=%s", query, signature_of(s, canonical).hex);
}
