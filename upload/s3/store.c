#include "upload/s3/store.h"

#include <signal.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "core/xml.h"
#include "upload/s3/foreign_reply.h"
#include "upload/s3/s3_error.h"
#include "upload/s3/sandbox.h"
#include "upload/s3/sigv4.h"

#define REPLY_MAX (8 * MIB)

int store_load(struct store *store, const struct store_settings *settings, struct err *e)
{
	*store = (struct store){
		.settings = settings,
		.meter = { .lock = PTHREAD_MUTEX_INITIALIZER, .rate = settings->bandwidth },
		.deadline = { .lock = PTHREAD_MUTEX_INITIALIZER, .limit = settings->timeout }
	};
	if (!settings->endpoint)
		return err_usage(
			e, "no store is configured; add [s3] as tapwitness.conf(5) describes");
	return credentials_load(&store->credentials, settings, e);
}

int store_connect(struct store *store, const struct file_access *access, struct err *e)
{
	const struct store_settings *s = store->settings;

	store->http = http_open((struct http_server){ s->endpoint, s->ca_file, s->timeout },
				&store->meter, &store->deadline, e);
	if (!store->http || sandbox_enter_verb(access, e) < 0)
		return -1;
	store->pool = pool_open(store->settings->parallel);
	return 0;
}

int store_open(struct store *store, const struct store_settings *settings, struct err *e)
{
	return store_load(store, settings, e) < 0 ? -1 : store_connect(store, NULL, e);
}

void store_close(struct store *store)
{
	pool_close(store->pool);
	http_close(store->http);
	credentials_free(&store->credentials);
	*store = (struct store){ 0 };
}

struct request_target {
	char *origin;
	const char *host; /* inside origin */
	char *path;
};

static void target_free(struct request_target *target)
{
	free(target->origin);
	free(target->path);
}
#define scoped_target __attribute__((cleanup(target_free)))

static struct request_target target_of(const struct store_settings *s, const char *key)
{
	const int scheme_len = (int)(strcspn(s->endpoint, ":") + strlen("://"));
	const bool virtual = s->addressing == ADDRESSING_VIRTUAL;
	scoped_free char *encoded = sigv4_encode(key ? key : "", true);
	struct request_target target = {
		.origin = virtual ? text_format("%.*s%s.%s", scheme_len, s->endpoint, s->bucket,
						s->endpoint + scheme_len)
				  : text_copy(s->endpoint),
		.path = virtual ? text_format("/%s", encoded)
				: text_format("/%s%s%s", s->bucket, key ? "/" : "", encoded),
	};

	target.host = target.origin + scheme_len;
	return target;
}

static struct signing signing_of(const struct store *store, const char *method, const char *path)
{
	return (struct signing){
		&store->credentials, store->settings->region, "s3", clock_wall(), method, path
	};
}

/* An object may be any text, and is never taken for an error. */
static bool expects_xml(const struct s3_request *r)
{
	return r->root || !text_equal(r->method, "GET");
}

/* Signed afresh each time, as a signature ages. */
static enum http_outcome send_once(struct store *store, const struct s3_request *r,
				   struct reply *reply, struct err *e)
{
	scoped_target struct request_target target = target_of(store->settings, r->key);
	const struct signing signing = signing_of(store, r->method, target.path);
	const struct digest payload = r->body ? r->body->sha256 : digest_of("", 0);
	scoped_free char *query = sigv4_query(r->query);
	scoped_free char *url =
		text_format("%s%s%s%s", target.origin, target.path, *query ? "?" : "", query);
	scoped_json json_t *headers =
		json_build("{ss ss ss* ss*}", "host", target.host, "x-amz-content-sha256",
			   payload.hex, "content-md5", r->body ? r->body->md5 : NULL,
			   "content-type", r->body ? "application/xml" : NULL);

	if (r->headers)
		json_merge(headers, json_incref(r->headers));
	sigv4_sign(&signing, query, headers, payload.hex);
	return http_exchange(store->http,
			     &(struct exchange){ r->method, url, headers, r->body, r->download,
						 r->text_limit ? r->text_limit : REPLY_MAX,
						 expects_xml(r) },
			     reply, e);
}

static bool is_good(const struct s3_request *r, struct reply *reply)
{
	const bool succeeded = reply->status / 100 == 2;

	reply->foreign = foreign_reply_is(reply, r->method, r->root ? NULL : r->key);
	if (reply->foreign)
		return false;
	return succeeded && (r->root ? xml_is(reply->xml, r->root) : !xml_is(reply->xml, "Error"));
}

static int halt(struct store *store, struct err *e)
{
	retry_deadline_halt(&store->deadline, e);
	return -1;
}

static int give_up(struct store *store, enum http_outcome outcome, int64_t since, struct err *e)
{
	err_wrap(e, "cannot get through to %s", store->settings->endpoint);
	e->status = STATUS_LATER;
	retry_deadline_fail(&store->deadline, since, e);
	return outcome == HTTP_UNREACHABLE ? halt(store, e) : -1;
}

static enum remedy remedy_for(struct store *store, enum http_outcome outcome, const char *method,
			      struct reply *reply, struct err *e)
{
	if (outcome == HTTP_ANSWERED)
		return s3_error_explain(reply, method, &store->credentials, e);
	if (outcome != HTTP_UNTRUSTED)
		return outcome == HTTP_OUR_FAULT ? REMEDY_CALLER : REMEDY_RETRY;
	err_wrap(e, "the store's certificate is not trusted; check ca_file in [s3]");
	return REMEDY_OPERATOR;
}

static void note_date(struct store *store, const struct reply *reply)
{
	const int64_t date = json_get_time(reply->headers, "date", NEVER);

	if (date != NEVER)
		store->clock_offset = date - clock_steady();
}

int64_t store_time(struct store *store)
{
	const int64_t offset = store->clock_offset;

	return offset ? clock_after(offset, clock_steady()) : NEVER;
}

static int persist(struct store *store, const struct s3_request *r, struct reply *reply,
		   struct err *e)
{
	struct retry retry = { store->settings->timeout, clock_steady() };

	while (!store_is_halted(store, e)) {
		reply_free(reply);
		const enum http_outcome outcome = send_once(store, r, reply, e);

		if (outcome == HTTP_ANSWERED && is_good(r, reply)) {
			note_date(store, reply);
			return 0;
		}
		const enum remedy remedy = remedy_for(store, outcome, r->method, reply, e);

		/* A refused HEAD has no body, so its caller asks again in a way that tells why. */
		if (remedy == REMEDY_OPERATOR && !(reply->status && text_equal(r->method, "HEAD")))
			return halt(store, e);
		if (remedy != REMEDY_RETRY)
			return -1;
		if (!retry_after_pause(&retry))
			return give_up(store, outcome, retry.failing_since, e);
	}
	return -1;
}

int store_call(struct store *store, struct s3_request request, struct reply *reply, struct err *e)
{
	scoped_reply struct reply unwanted = { 0 };
	const int result = persist(store, &request, reply ? reply : &unwanted, e);

	/* A store that answers only HEAD is still away. */
	if (result == 0 && !text_equal(request.method, "HEAD"))
		retry_deadline_succeed(&store->deadline);
	json_decref(request.query);
	json_decref(request.headers);
	return result;
}

bool store_is_halted(struct store *store, struct err *e)
{
	return retry_deadline_is_over(&store->deadline, e);
}

char *store_presign(const struct store *store, const char *method, const char *key,
		    int64_t lifetime)
{
	scoped_target struct request_target target = target_of(store->settings, key);
	const struct signing signing = signing_of(store, method, target.path);
	scoped_free char *query = sigv4_presign(&signing, target.host, lifetime);

	return text_format("%s%s?%s", target.origin, target.path, query);
}

const char *store_prefix(const struct store *store, enum area area)
{
	return area == AREA_EXPORTS ? store->settings->export_prefix : store->settings->prefix;
}

char *store_key(const struct store *store, const struct item *item, const char *separator,
		const char *rest)
{
	return text_format("%s%s/%s%s%s", store_prefix(store, item->area), item->name,
			   item_id(item).text, separator, rest);
}
