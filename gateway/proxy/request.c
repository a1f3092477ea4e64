#include "gateway/proxy/request.h"

#include <ctype.h>
#include <inttypes.h>
#include <strings.h>

#include "core/mem.h"
#include "core/ports.h"
#include "core/text.h"
#include "core/units.h"
#include "core/url_path.h"
#include "gateway/shared/access.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"
#define IPV6_CHARACTERS TEXT_HEX_DIGITS_ANY_CASE ":."

static int fail(struct request *r, const char *fault)
{
	r->fault = r->fault ? r->fault : fault;
	return -1;
}

static bool has_control_byte(const struct buffer *text)
{
	for (size_t i = 0; i < text->len; i++) {
		if (iscntrl((unsigned char)text->data[i]))
			return true;
	}
	return false;
}

/* These speak of one hop, or are written anew. */
static bool is_dropped(const char *field)
{
	static const char *const fields[] = { "connection",       "keep-alive",
					      "content-length",   "te",
					      "proxy-connection", "proxy-authorization",
					      "trailer",          "upgrade" };

	for (size_t i = 0; i < ARRAY_LEN(fields); i++) {
		if (strcasecmp(field, fields[i]) == 0)
			return true;
	}
	return false;
}

static void note_field(struct request *r, const char *field, const char *value)
{
	r->wants_websocket |=
		strcasecmp(field, "upgrade") == 0 && strcasecmp(value, "websocket") == 0;
	r->expects_continue |= strcasecmp(field, "expect") == 0;
	r->overrides_method |= strcasecmp(field, "x-http-method-override") == 0 ||
			       strcasecmp(field, "x-http-method") == 0 ||
			       strcasecmp(field, "x-method-override") == 0;
}

static const char *on_field(void *context, const char *field, struct cursor bytes)
{
	struct request *r = context;
	scoped_free char *copy = text_format("%.*s", (int)bytes.left, (const char *)bytes.at);
	const char *value = text_trim(copy);

	if (strchr(field, ' '))
		return "a header has characters that it may not have";
	note_field(r, field, value);
	if (strcasecmp(field, "host") == 0) {
		r->hosts++;
		buffer_text(&r->host, value);
	} else if (strcasecmp(field, "transfer-encoding") == 0) {
		if (r->chunked || strcasecmp(value, "chunked") != 0)
			return "the only Transfer-Encoding is chunked, once";
		r->chunked = true;
	} else if (!is_dropped(field)) {
		buffer_format(&r->headers, "%s: %s\r\n", field, value);
	}
	return NULL;
}

/* Of "HOST[:PORT]", where an IPv6 address is in brackets. Without a port, to keeps its own. */
static bool read_authority(const char *text, struct authority *to)
{
	const bool bracketed = *text == '[';
	const char *host = text + bracketed;
	const size_t len = strspn(host, bracketed ? IPV6_CHARACTERS : NAME_CHARACTERS);
	uint64_t port = to->port;
	struct err e;

	if (!len || (bracketed && (host[len] != ']' || !memchr(host, ':', len))))
		return false;

	const char *rest = host + len + bracketed;

	if (*rest && (*rest != ':' || units_number(rest + 1, 0, UINT16_MAX, &port, &e) < 0))
		return false;
	if (!TEXT_PUT(to->name, "%.*s", (int)len, host))
		return false;
	name_fold(to->name);
	to->port = (uint16_t)port;
	return true;
}

static bool has_scheme(const char *url, const char *scheme)
{
	return strncasecmp(url, scheme, strlen(scheme)) == 0;
}

/* Of "http[s]://HOST[:PORT][/...]". Gives where the path starts, which may be at the end. */
static bool read_url(const char *url, struct authority *to, const char **rest)
{
	const bool tls = has_scheme(url, "https://") || has_scheme(url, "wss://");

	*to = (struct authority){ .port = tls ? PORT_HTTPS : PORT_HTTP, .tls = tls };
	if (!tls && !has_scheme(url, "http://") && !has_scheme(url, "ws://"))
		return false;

	const char *start = strchr(url, '/') + 2;
	scoped_free char *authority = text_format("%.*s", (int)strcspn(start, "/?#"), start);

	*rest = start + strlen(authority);
	return read_authority(authority, to);
}

static bool host_decides(const struct request *r)
{
	return r->pinned && !*r->pinned->name;
}

/* A program with a proxy of its own built in asks it as it would ask ours. */
static bool is_for_proxy(const struct request *r)
{
	return !r->pinned || (host_decides(r) && *r->message.target.data != '/');
}

static int read_target(struct request *r)
{
	const char *rest = r->message.target.data;

	if (has_control_byte(&r->message.target))
		return fail(r, "the target has characters that it may not have");
	if (r->tunnel)
		return is_for_proxy(r) && read_authority(rest, &r->to) && r->to.port
			       ? 0
			       : fail(r, "CONNECT takes HOST:PORT, outside any tunnel");
	if (is_for_proxy(r)) {
		if (!read_url(rest, &r->to, &rest))
			return fail(r,
				    "a proxy takes http://HOST/PATH, https://HOST/PATH or CONNECT");
	} else {
		r->to = *r->pinned;
		if (*rest != '/')
			return fail(r, "inside a tunnel the target is a path");
	}
	buffer_format(&r->path, "%s%.*s", *rest == '/' ? "" : "/", (int)strcspn(rest, "#"), rest);
	return 0;
}

static int check_host(struct request *r)
{
	const bool names_it = host_decides(r) && !is_for_proxy(r);
	struct authority host = r->to;

	if (r->hosts > 1 || (!r->hosts && r->message.minor && !r->tunnel && !names_it))
		return fail(r, "a request has one Host header");
	if (!r->hosts)
		return 0;
	const bool is_sound = r->host.len && read_authority(r->host.data, &host);

	if (names_it) {
		TEXT_PUT(r->to.name, "%s", host.name);
		return is_sound ? 0 : fail(r, "the Host header is no host");
	}
	if (is_sound && host.port == r->to.port && text_equal(host.name, r->to.name))
		return 0;
	r->fronts = r->pinned && r->pinned->tls;
	return fail(r, r->fronts ? "the Host header names another host than the SNI"
				 : "the Host header names another host than the target");
}

static int check_head(struct request *r)
{
	const struct http_message *m = &r->message;

	if (m->major != 1 || m->minor > 1)
		return fail(r, "only HTTP/1.0 and HTTP/1.1 are served");
	if (r->chunked != m->framing.chunked ||
	    (r->chunked && (!m->minor || m->framing.has_length)) ||
	    (r->tunnel && (r->chunked || r->body_size)))
		return fail(r, "it is not clear where the body ends");
	return check_host(r);
}

static char *host_header(const struct authority *to)
{
	if (to->port == (to->tls ? PORT_HTTPS : PORT_HTTP))
		return text_copy(to->name);
	return text_format("%s:%u", to->name, to->port);
}

void request_write_head(const struct request *r, struct forwarding how, struct buffer *out)
{
	scoped_free char *host = host_header(&r->to);
	scoped_free char *path = how.normalised ? url_path_normalise(r->path.data) : NULL;
	scoped_buffer struct buffer body = *out;

	*out = (struct buffer){ 0 };
	buffer_format(out, "%s %s%s%s%s HTTP/1.%u\r\nHost: %s\r\n%s", r->method,
		      how.to_proxy ? "http://" : "", how.to_proxy ? host : "", path ? path : "",
		      r->path.data + (path ? strcspn(r->path.data, "?") : 0), r->message.minor,
		      host, r->headers.len ? r->headers.data : "");
	if (r->chunked)
		buffer_text(out, "Transfer-Encoding: chunked\r\n");
	else if (r->message.framing.has_length)
		buffer_format(out, "Content-Length: %" PRIu64 "\r\n", r->body_size);
	if (how.websocket)
		buffer_text(out, "Connection: Upgrade\r\nUpgrade: websocket\r\n");
	else if (!r->keep_alive)
		buffer_text(out, "Connection: close\r\n");
	buffer_text(out, "\r\n");
	buffer_add(out, body.data, body.len);
}

static int read_request_line(struct request *r)
{
	r->method = r->message.framing.method;
	r->tunnel = text_equal(r->method, "CONNECT");
	return read_target(r);
}

static const char *on_head(void *context)
{
	struct request *r = context;

	r->body_size = r->message.framing.length;
	if (read_request_line(r) < 0 || check_head(r) < 0)
		return r->fault;
	r->keep_alive = r->message.minor && r->message.framing.keep_alive;
	r->writes =
		!r->tunnel && (r->chunked || r->body_size ||
			       (!text_equal(r->method, "GET") && !text_equal(r->method, "HEAD")));
	r->has_head = true;
	return NULL;
}

static void on_body(void *context, struct cursor bytes)
{
	const struct request *r = context;
	const bool framed = r->chunked && !r->plain_body;

	if (framed)
		buffer_format(r->out, "%zx\r\n", bytes.left);
	buffer_add(r->out, bytes.at, bytes.left);
	if (framed)
		buffer_text(r->out, "\r\n");
}

void request_init(struct request *request, const struct authority *pinned)
{
	static const struct http_handlers handlers = { .field = on_field,
						       .head = on_head,
						       .body = on_body };

	*request = (struct request){ .pinned = pinned };
	http_message_init(&request->message, &handlers, request);
}

void request_free(struct request *r)
{
	buffer_free(&r->path);
	buffer_free(&r->host);
	buffer_free(&r->headers);
	http_message_free(&r->message);
}

size_t request_parse(struct request *r, const char *data, size_t len, struct buffer *out)
{
	const struct http_message *m = &r->message;

	if (r->whole || r->fault || !len)
		return 0;
	if (!r->has_head && len > REQUEST_HEAD_MAX - r->head_len)
		len = REQUEST_HEAD_MAX - r->head_len;

	struct cursor bytes = cursor_of(data, len);

	r->out = out;
	http_message_read(&r->message, &bytes);
	r->head_len += len - bytes.left;
	r->begun = m->begun;
	r->whole = m->whole;
	if (r->whole && r->chunked && !r->plain_body)
		buffer_text(out, "0\r\n\r\n");
	if (m->fault)
		fail(r, m->fault);
	else if (!r->has_head && r->head_len >= REQUEST_HEAD_MAX)
		fail(r, "the request's head is longer than 32 KiB");
	/* The log should say whom a refused request was for. */
	if (r->fault && !r->method && m->framing.method)
		read_request_line(r);
	return len - bytes.left;
}
