/*
 * Segments are put in order and fed to the parser. Where bytes never come, it is fed as many zeros,
 * so that it finds the next response on the connection; the body with the hole then has no hash.
 */
#include "decode/http_response.h"

#include <strings.h>

#include "core/text.h"

#define HOLE_MAX ((uint64_t)64 * 1024 * 1024)

static const char *const header_names[RESPONSE_HEADERS] = { "location", "content-type",
							    "content-encoding", "content-range" };

static const char *on_field(void *context, const char *name, struct cursor value)
{
	struct response_reader *r = context;

	for (size_t i = 0; i < RESPONSE_HEADERS; i++) {
		if (strcasecmp(name, header_names[i]) != 0)
			continue;
		buffer_clear(&r->headers[i]);
		buffer_add_some(&r->headers[i], value.at, value.left, SHOWN_BYTES_MAX + 1);
	}
	return NULL;
}

static const char *header(const struct response_reader *r, enum response_header which)
{
	return r->headers[which].data ? r->headers[which].data : "";
}

static enum body_coding coding_of(const struct response_reader *r)
{
	const char *coding = header(r, RESPONSE_CODING);
	const char *range = header(r, RESPONSE_RANGE);

	/* The middle of any file looks opaque. */
	if (r->message.status == HTTP_STATUS_PARTIAL_CONTENT && !strstr(range, " 0-"))
		return CODING_OTHER;
	if (strcasestr(coding, "gzip") || strcasestr(coding, "deflate"))
		return CODING_ZLIB;
	return strcasestr(coding, "br") || strcasestr(coding, "zstd") ? CODING_OTHER : CODING_NONE;
}

static bool is_bodiless(void *context)
{
	const struct response_reader *r = context;
	const enum request_method method = r->observer->asked(r->observer->context);

	return method == METHOD_HEAD || (method == METHOD_CONNECT && r->message.status / 100 == 2);
}

static const char *on_head(void *context)
{
	struct response_reader *r = context;

	r->in_body = true;
	r->body = (struct http_body){ r->observer->bodies, coding_of(r) };
	return NULL;
}

static void on_body(void *context, struct cursor bytes)
{
	http_body_add(&((struct response_reader *)context)->body, bytes);
}

static void report(struct response_reader *r, bool ended)
{
	const char *type = header(r, RESPONSE_TYPE);
	const struct buffer *location = &r->headers[RESPONSE_LOCATION];
	struct http_response response;

	response.status = (uint16_t)r->message.status;
	response.body = http_body_finish(&r->body, ended);
	shown_bytes(&response.location, cursor_of(location->data, location->len));
	shown_bytes(&response.type, cursor_of(type, strcspn(type, "; ")));
	text_lower(response.type.text);
	/* After any other below 200, the real one is still to come. */
	if (response.status >= HTTP_STATUS_OK || response.status == HTTP_STATUS_SWITCHING_PROTOCOLS)
		r->observer->answered(r->observer->context, &response);
	for (size_t i = 0; i < RESPONSE_HEADERS; i++)
		buffer_clear(&r->headers[i]);
	r->in_body = false;
}

static const struct http_handlers handlers = { .is_response = true,
					       .lenient = true,
					       .field = on_field,
					       .bodiless = is_bodiless,
					       .head = on_head,
					       .body = on_body };

/* Another response may follow any, also one with "Connection: close" on a CONNECT. */
static void on_bytes(void *context, struct cursor bytes)
{
	struct response_reader *r = context;

	while (bytes.left && !r->done) {
		if (!r->started)
			http_message_init(&r->message, &handlers, r);
		http_message_read(&r->message, &bytes);
		r->started = !r->message.whole;
		r->done = r->message.fault != NULL;
		r->malformed = r->done && !r->has_hole &&
			       r->observer->asked(r->observer->context) != METHOD_NONE;
		if (r->message.whole)
			report(r, true);
		if (r->message.whole || r->done)
			http_message_free(&r->message);
	}
}

static void pass_over(struct response_reader *r, uint64_t len)
{
	static const uint8_t zeros[16384];

	r->body.damaged = r->has_hole = true;
	r->done |= len > HOLE_MAX;
	for (size_t part; len && !r->done; len -= part) {
		part = len < sizeof(zeros) ? (size_t)len : sizeof(zeros);
		on_bytes(r, cursor_of(zeros, part));
	}
}

static void skip_hole(struct response_reader *r)
{
	pass_over(r, reassembly_hole(&r->reassembly));
	reassembly_skip(&r->reassembly, on_bytes, r);
}

void response_reader_add(struct response_reader *r, uint32_t sequence, struct cursor bytes,
			 uint32_t missing, const struct response_observer *observer)
{
	const int64_t offset = (int64_t)r->reassembly.next +
			       (int32_t)(sequence - r->start - (uint32_t)r->reassembly.next);
	const uint64_t at = offset < 0 ? 0 : (uint64_t)offset;

	r->observer = observer;
	if (offset < 0)
		cursor_take_some(&bytes, (uint64_t)-offset);
	while (!reassembly_add(&r->reassembly, at, bytes, on_bytes, r) && r->reassembly.waiting)
		skip_hole(r);
	if (missing && r->reassembly.next == at + bytes.left) {
		pass_over(r, missing);
		r->reassembly.next += missing;
	}
}

size_t response_reader_held(const struct response_reader *r)
{
	size_t held =
		r->reassembly.bytes + http_message_held(&r->message) + http_body_held(&r->body);

	for (size_t i = 0; i < RESPONSE_HEADERS; i++)
		held += r->headers[i].room;
	return held;
}

void response_reader_finish(struct response_reader *r, bool closed,
			    const struct response_observer *observer)
{
	r->observer = observer;
	while (r->reassembly.waiting)
		skip_hole(r);
	/* A body with no stated length ends with the connection. */
	if (r->in_body && closed && !r->done)
		http_message_close(&r->message);
	if (r->in_body)
		report(r, r->message.whole);
	http_message_free(&r->message);
	for (size_t i = 0; i < RESPONSE_HEADERS; i++)
		buffer_free(&r->headers[i]);
	r->done = true;
}
