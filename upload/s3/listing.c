#include "upload/s3/listing.h"

#include <ctype.h>
#include <errno.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/xml.h"

struct dialect {
	const char *request[2];
	const char *root;
	const char *entry;
	const char *id;
	const char *time;
	/* Where the next page starts: the reply's element, and the request's parameter. */
	const char *next[2][2];
};

static const struct dialect dialects[] = {
	[LIST_OBJECTS] = { { "list-type", "2" },
			   "ListBucketResult",
			   "Contents",
			   "",
			   "LastModified",
			   { { "NextContinuationToken", "continuation-token" } } },
	[LIST_VERSIONS] = { { "versions", "" },
			    "ListVersionsResult",
			    "Version",
			    "VersionId",
			    "LastModified",
			    { { "NextKeyMarker", "key-marker" },
			      { "NextVersionIdMarker", "version-id-marker" } } },
	[LIST_UPLOADS] = { { "uploads", "" },
			   "ListMultipartUploadsResult",
			   "Upload",
			   "UploadId",
			   "Initiated",
			   { { "NextKeyMarker", "key-marker" },
			     { "NextUploadIdMarker", "upload-id-marker" } } },
};

/* %00 stays as it is, so that it cannot cut a key down to one of ours. */
static char *decode_key(const json_t *page, const char *text)
{
	char *key = text_copy(text);
	char *out = key;

	if (!text_equal(xml_text(page, "EncodingType"), "url"))
		return key;
	for (; *text; text++) {
		if (*text == '%' && isxdigit((unsigned char)text[1]) &&
		    isxdigit((unsigned char)text[2]) && !text_starts(text, "%00")) {
			*out++ = (char)strtol((const char[]){ text[1], text[2], '\0' }, NULL, 16);
			text += 2;
		} else {
			*out++ = (char)(*text == '+' ? ' ' : *text);
		}
	}
	*out = '\0';
	return key;
}

static int visit_page(const struct dialect *d, const json_t *page, const char *prefix,
		      listing_visitor *visit, void *context, struct err *e)
{
	json_each_item(xml_children(page), i, element) {
		scoped_free char *key = decode_key(page, xml_text(element, "Key"));
		struct listed entry = { .key = key,
					.id = xml_text(element, d->id),
					.size = strtoull(xml_text(element, "Size"), NULL, 10),
					.is_delete_marker = xml_is(element, "DeleteMarker") };

		if ((!xml_is(element, d->entry) && !entry.is_delete_marker) ||
		    !text_starts(key, prefix))
			continue;
		entry.rest = key + strlen(prefix);
		if (!clock_parse(xml_text(element, d->time), &entry.time))
			entry.time = NEVER;
		const int result = visit(context, &entry, e);

		if (result)
			return result;
	}
	return 0;
}

static int turn_page(const struct dialect *d, const json_t *page, json_t *query, struct err *e)
{
	bool moved = false;

	for (size_t i = 0; i < ARRAY_LEN(d->next) && d->next[i][0]; i++) {
		const char *name = d->next[i][1];
		const char *text = xml_text(page, d->next[i][0]);
		scoped_free char *value =
			text_equal(name, "key-marker") ? decode_key(page, text) : text_copy(text);

		moved |= *value && !text_equal(value, json_get_text(query, name));
		if (*value)
			json_put(query, name, json_text(value));
		else
			json_object_del(query, name);
	}
	return moved ? 0
		     : err_set(e, 0, "the store cut its listing and did not say where to go on");
}

int listing_each(struct store *store, enum listing_kind kind, const char *prefix,
		 listing_visitor *visit, void *context, struct err *e)
{
	const struct dialect *d = &dialects[kind];
	/* MinIO finds no upload by a part of its key. */
	scoped_json json_t *query =
		json_build("{ss ss ss}", d->request[0], d->request[1], "encoding-type", "url",
			   "prefix", kind == LIST_UPLOADS ? "" : prefix);

	for (;;) {
		scoped_reply struct reply reply = { 0 };
		const struct s3_request get = { "GET", NULL, json_incref(query), .root = d->root };

		if (store_call(store, get, &reply, e) < 0)
			return -1;
		const int result = visit_page(d, reply.xml, prefix, visit, context, e);

		if (result || !text_equal(xml_text(reply.xml, "IsTruncated"), "true"))
			return result;
		if (turn_page(d, reply.xml, query, e) < 0)
			return -1;
	}
}

int listing_each_version(struct store *store, const char *prefix, listing_visitor *visit,
			 void *context, struct err *e)
{
	const int result = listing_each(store, LIST_VERSIONS, prefix, visit, context, e);

	if (result >= 0 || (e->code != ENOTSUP && e->code != EACCES && e->code != EINVAL))
		return result;
	return listing_each(store, LIST_OBJECTS, prefix, visit, context, e);
}

static int stop_at_once(void *context, const struct listed *entry, struct err *e)
{
	(void)context, (void)entry, (void)e;
	return 1;
}

int listing_has_any(struct store *store, const char *prefix, struct err *e)
{
	return listing_each(store, LIST_OBJECTS, prefix, stop_at_once, NULL, e);
}
