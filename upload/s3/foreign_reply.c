/*
 * No header marks every store's replies: R2 and Garage send no request id, and some stores call
 * their XML, or an empty body, text/html. So the body decides where there is one that S3 would have
 * written. An object may itself be a page, so there the headers decide.
 */
#include "upload/s3/foreign_reply.h"

#include <strings.h>

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"

#define MD5_DIGITS 32

static bool has(const struct reply *reply, const char *header)
{
	return *json_get_text(reply->headers, header);
}

static bool is_typed(const struct reply *reply, const char *type)
{
	return strncasecmp(json_get_text(reply->headers, "content-type"), type, strlen(type)) == 0;
}

static const char *body_of(const struct reply *reply)
{
	const char *body = reply->text.data ? reply->text.data : "";

	if (text_starts(body, "\ufeff"))
		body += strlen("\ufeff");
	return body + strspn(body, " \t\r\n");
}

/* S3's XML, whole or cut, has a root like ListBucketResult, and no DOCTYPE. */
static bool is_other_body(const char *body)
{
	if (text_starts(body, "<?") && !strchr(body, '>'))
		return false;
	if (text_starts(body, "<?"))
		body = strchr(body, '>') + 1;
	body += strspn(body, " \t\r\n");
	if (!*body || text_equal(body, "<"))
		return false;
	return body[0] != '<' || body[1] < 'A' || body[1] > 'Z' ||
	       (body[2] && (body[2] < 'a' || body[2] > 'z')) || strncasecmp(body, "<html", 5) == 0;
}

/* A page that another tool copied into the bucket has none of our headers, but an MD5 for a tag. */
static bool is_object(const struct reply *reply, const char *key)
{
	const char *etag = json_get_text(reply->headers, "etag");

	if (has(reply, "x-amz-meta-sha256") || has(reply, "x-amz-request-id"))
		return true;
	if (!is_typed(reply, "text/html"))
		return *etag;
	return (text_ends(key, ".html") || text_ends(key, ".htm")) &&
	       strspn(etag + (*etag == '"'), TEXT_HEX_DIGITS_ANY_CASE) == MD5_DIGITS;
}

bool foreign_reply_is(const struct reply *reply, const char *method, const char *key)
{
	const bool is_head = text_equal(method, "HEAD");

	if (reply->status / 100 == 2 && key && (is_head || text_equal(method, "GET")))
		return !is_object(reply, key);
	if (has(reply, "x-amz-request-id") && !*body_of(reply))
		return false;
	if (reply->status / 100 == 3 && !*body_of(reply))
		return has(reply, "location") && !has(reply, "x-amz-bucket-region");
	if (is_head)
		return has(reply, "content-type") && !is_typed(reply, "application/xml") &&
		       !is_typed(reply, "text/xml");
	return is_other_body(body_of(reply));
}

char *foreign_reply_summary(const struct reply *reply)
{
	const char *body = body_of(reply);
	const char *title = strcasestr(body, "<title>");
	const char *start = title ? title + strlen("<title>") : body;

	if (reply->status / 100 == 3 && has(reply, "location")) {
		const char *location = json_get_text(reply->headers, "location");

		return text_format("see %.*s", (int)strcspn(location, "?"), location);
	}
	start += strspn(start, " \t\r\n");

	scoped_free char *line = text_format("%.*s", (int)strcspn(start, "<\r\n"), start);

	return text_copy(*line ? text_trim(line) : json_get_text(reply->headers, "content-type"));
}
