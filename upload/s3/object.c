#include "upload/s3/object.h"

#include <errno.h>
#include <strings.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"

json_t *object_query(const char *setting, const char *version)
{
	json_t *query = json_build("{ss*}", "versionId", version && *version ? version : NULL);

	if (setting)
		json_put(query, setting, json_text(""));
	return query;
}

/* A date that cannot be read counts as now, so that no local copy is dropped on its strength. */
static int64_t expiry_of(const char *header)
{
	static const char start[] = "expiry-date=\"";
	const char *at = strstr(header, start);
	int64_t expires;

	if (!*header)
		return NEVER;
	at = at ? at + strlen(start) : "";
	scoped_free char *date = text_format("%.*s", (int)strcspn(at, "\""), at);

	return clock_parse(date, &expires) ? expires : clock_wall();
}

void object_read_headers(const json_t *headers, struct object *o)
{
	const char *version = json_get_text(headers, "x-amz-version-id");
	const char *expiration = json_get_text(headers, "x-amz-expiration");

	*o = (struct object){
		.size = strtoull(json_get_text(headers, "content-length"), NULL, 10),
		.versioned = *version && !text_equal(version, "null"),
		.modified = json_get_time(headers, "last-modified", NEVER),
		.expires = expiry_of(expiration),
		.locked_until = json_get_time(headers, "x-amz-object-lock-retain-until-date", 0),
		.legal_hold = strcasecmp(json_get_text(headers, "x-amz-object-lock-legal-hold"),
					 "ON") == 0
	};
	TEXT_PUT(o->etag, "%s", json_get_text(headers, "etag"));
	TEXT_PUT(o->claimed_hash.hex, "%s", json_get_text(headers, OBJECT_HASH_HEADER));
	TEXT_PUT(o->expiration, "%s", expiration);
	TEXT_PUT(o->lock_mode, "%s", json_get_text(headers, "x-amz-object-lock-mode"));
}

int object_head(struct store *store, const char *key, const char *version, struct object *object,
		struct err *e)
{
	scoped_reply struct reply reply = { 0 };
	struct err explained;

	if (store_call(store, (struct s3_request){ "HEAD", key, object_query(NULL, version) },
		       &reply, e) == 0) {
		object_read_headers(reply.headers, object);
		return 1;
	}
	if (reply.status == 404 && !reply.foreign)
		return 0;
	/* The refusal of a HEAD has no body to name its cause, or to show who wrote it. */
	if (!reply.status || e->status == STATUS_LATER ||
	    store_call(store,
		       (struct s3_request){ "GET", key, object_query(NULL, version),
					    json_build("{ss}", "range", "bytes=0-0") },
		       NULL, &explained) == 0)
		return -1;
	if (explained.code != ENOENT)
		*e = explained;
	return explained.code == ENOENT && reply.status == 404 ? 0 : -1;
}

int object_read(struct store *store, const char *key, const char *version, uint64_t limit,
		struct reply *reply, struct err *e)
{
	return store_call(
		store,
		(struct s3_request){ "GET", key, object_query(NULL, version), .text_limit = limit },
		reply, e);
}

int object_download(struct store *store, const char *key, const char *version,
		    struct download *download, struct err *e)
{
	return store_call(store,
			  (struct s3_request){ "GET", key, object_query(NULL, version),
					       .download = download },
			  NULL, e);
}

int object_create(struct store *store, struct s3_request request, struct err *e)
{
	scoped_json json_t *query = request.query;
	scoped_json json_t *headers = request.headers ? request.headers : json_build("{}");

	for (bool conditional = !store->unconditional;; conditional = false) {
		request.query = json_incref(query);
		request.headers = json_deep_copy(headers);
		if (conditional)
			json_put(request.headers, "if-none-match", json_text("*"));
		if (store_call(store, request, NULL, e) == 0) {
			store->unconditional = store->unconditional || !conditional;
			return 0;
		}
		/* The caller's HEAD is then all that keeps a key from being overwritten. */
		if (!conditional || e->code != ENOTSUP)
			return -1;
	}
}

int object_configure(struct store *store, const char *key, const char *version, const char *setting,
		     const char *xml, json_t *headers, struct err *e)
{
	const struct body body = body_of_text(xml);

	return store_call(
		store,
		(struct s3_request){ "PUT", key, object_query(setting, version), headers, &body },
		NULL, e);
}

int object_set_legal_hold(struct store *store, const char *key, const char *version, bool on,
			  struct err *e)
{
	scoped_free char *xml =
		text_format("<LegalHold><Status>%s</Status></LegalHold>", on ? "ON" : "OFF");
	struct object object = { 0 };

	if (object_configure(store, key, version, "legal-hold", xml, NULL, e) < 0 ||
	    object_head(store, key, version, &object, e) < 0)
		return -1;
	return object.legal_hold == on
		       ? 0
		       : err_set(e, ENOTSUP, "the store ignored the legal hold on %s", key);
}

int object_delete(struct store *store, const char *key, const char *version, struct err *e)
{
	scoped_reply struct reply reply = { 0 };

	if (store_call(store, (struct s3_request){ "DELETE", key, object_query(NULL, version) },
		       &reply, e) < 0)
		return e->code == ENOENT ? 0 : -1;
	return !(version && *version) &&
	       text_equal(json_get_text(reply.headers, "x-amz-delete-marker"), "true");
}

int object_abort_upload(struct store *store, const char *key, const char *upload, struct err *e)
{
	if (store_call(store,
		       (struct s3_request){ "DELETE", key, json_build("{ss}", "uploadId", upload) },
		       NULL, e) == 0)
		return 0;
	return e->code == ESTALE || e->code == ENOENT ? 0 : -1;
}
