#include "upload/webhook.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>

#include "core/config/ini.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "upload/s3/http.h"
#include "upload/s3/sandbox.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define REPLY_MAX (16 * MIB)

/* An editor's mark and line end are not part of it. */
static const char *secret_in(char *text, size_t len, const char *path, struct err *e)
{
	const bool has_nul = strlen(text) != len;
	const char *secret = text_trim(
		text + (text_starts(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0));

	if (!has_nul && *secret && !strpbrk(secret, "\r\n"))
		return secret;
	err_usage(e,
		  "the secret_file %s must hold one line of UTF-8 text, as from 'openssl rand -hex "
		  "32'",
		  path);
	return NULL;
}

int webhook_sign(const struct notify_settings *settings, const char *body, struct digest *signature,
		 struct err *e)
{
	uint8_t mac[SHA256_DIGEST_LENGTH];
	size_t len;
	scoped_free char *text = ini_read(settings->secret_file, &len, e);

	if (!text)
		return err_wrap(e, "secret_file");
	const char *secret = secret_in(text, len, settings->secret_file, e);

	if (secret)
		text_hex(signature->hex,
			 mem_must(HMAC(EVP_sha256(), secret, (int)strlen(secret),
				       (const uint8_t *)body, strlen(body), mac, NULL)),
			 sizeof(mac));
	explicit_bzero(text, len);
	return secret ? 0 : -1;
}

static enum webhook_result send_body(struct http *http, const char *url, const char *text,
				     const struct digest *signature, struct err *e)
{
	scoped_json json_t *headers =
		json_build("{ss ss+}", "Content-Type", "application/json", "X-Tapwitness-Signature",
			   "sha256=", signature->hex);
	const struct body body = body_of_text(text);
	scoped_reply struct reply reply = { 0 };
	const enum http_outcome outcome = http_exchange(
		http, &(struct exchange){ "POST", url, headers, &body, NULL, REPLY_MAX }, &reply,
		e);

	if (outcome == HTTP_UNTRUSTED)
		err_wrap(e, "its certificate is not trusted; check ca_file in [notify]");
	if (outcome != HTTP_ANSWERED)
		return WEBHOOK_UNREACHABLE;
	if (reply.status / 100 == 2)
		return WEBHOOK_ACCEPTED;
	err_set(e, 0, "it answered with status %ld%s", reply.status,
		reply.status / 100 == 3 ? ", and no redirect is followed" : "");
	return WEBHOOK_REFUSED;
}

enum webhook_result webhook_post(const struct notify_settings *settings, const char *body,
				 const struct digest *signature, struct err *e)
{
	const struct http_server server = { settings->origin, settings->ca_file,
					    2 * settings->timeout };
	struct meter meter = { .lock = PTHREAD_MUTEX_INITIALIZER };
	struct retry_deadline deadline = { PTHREAD_MUTEX_INITIALIZER, server.timeout };
	struct http *http = http_open(server, &meter, &deadline, e);
	const enum webhook_result result =
		!http || sandbox_enter_verb(NULL, e) < 0
			? WEBHOOK_UNREACHABLE
			: send_body(http, settings->url, body, signature, e);

	http_close(http);
	return result;
}
