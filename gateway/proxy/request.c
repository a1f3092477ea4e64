#include "gateway/proxy/request.h"

#include <inttypes.h>
#include <strings.h>

#include "core/mem.h"
#include "core/text.h"
#include "gateway/shared/access.h"

#define HTTP_PORT 80
#define TOKEN_CHARACTERS                                                                           \
	"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!#$%&'*+-.^_`|~"

void request_init(struct request *request, const struct authority *pinned)
{
	*request = (struct request){ .pinned = pinned };
	http_parser_init(&request->parser, HTTP_REQUEST);
	request->parser.data = request;
}

void request_free(struct request *r)
{
	struct buffer *const buffers[] = { &r->path,  &r->target, &r->field,
					   &r->value, &r->host,   &r->headers };

	for (size_t i = 0; i < ARRAY_LEN(buffers); i++)
		buffer_free(buffers[i]);
}

static int fail(struct request *r, const char *fault)
{
	r->fault = r->fault ? r->fault : fault;
	return -1;
}

static bool has_byte_below(const struct buffer *text, unsigned char least, char except)
{
	for (size_t i = 0; i < text->len; i++) {
		if (((unsigned char)text->data[i] < least && text->data[i] != except) ||
		    text->data[i] == 0x7f)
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

static int take_header(struct request *r)
{
	const char *field = r->field.data;

	if (!r->field.len || strspn(field, TOKEN_CHARACTERS) != r->field.len ||
	    has_byte_below(&r->value, ' ', '\t'))
		return fail(r, "a header has characters that it may not have");
	const char *value = text_trim(r->value.data);

	if (strcasecmp(field, "host") == 0) {
		r->hosts++;
		buffer_text(&r->host, value);
	} else if (strcasecmp(field, "transfer-encoding") == 0) {
		if (r->chunked || strcasecmp(value, "chunked") != 0)
			return fail(r, "the only Transfer-Encoding is chunked, once");
		r->chunked = true;
	} else if (!is_dropped(field)) {
		buffer_format(&r->headers, "%s: %s\r\n", field, value);
	}
	buffer_clear(&r->field);
	buffer_clear(&r->value);
	r->in_value = false;
	return 0;
}

static int on_begin(http_parser *parser)
{
	((struct request *)parser->data)->begun = true;
	return 0;
}

static int on_url(http_parser *parser, const char *at, size_t len)
{
	buffer_add(&((struct request *)parser->data)->target, at, len);
	return 0;
}

/* Trailers come here too, and are left out. */
static int on_field(http_parser *parser, const char *at, size_t len)
{
	struct request *r = parser->data;

	if (r->has_head)
		return 0;
	if (r->in_value && take_header(r) < 0)
		return -1;
	buffer_add(&r->field, at, len);
	return 0;
}

static int on_value(http_parser *parser, const char *at, size_t len)
{
	struct request *r = parser->data;

	if (!r->has_head) {
		buffer_add(&r->value, at, len);
		r->in_value = true;
	}
	return 0;
}

/* Of "http://HOST[:PORT][/...]". Gives where the path starts, which may be at the end. */
static bool read_url(const char *url, struct authority *to, const char **rest)
{
	static const char scheme[] = "http://";
	struct http_parser_url parts;

	http_parser_url_init(&parts);
	if (strncasecmp(url, scheme, strlen(scheme)) != 0 ||
	    http_parser_parse_url(url, strlen(url), false, &parts) != 0 ||
	    (parts.field_set & 1 << UF_USERINFO) ||
	    !TEXT_PUT(to->name, "%.*s", parts.field_data[UF_HOST].len,
		      url + parts.field_data[UF_HOST].off))
		return false;
	name_fold(to->name);
	to->port = parts.field_set & 1 << UF_PORT ? parts.port : to->port;
	*rest = url + strlen(scheme) + strcspn(url + strlen(scheme), "/?#");
	return true;
}

static bool read_authority(const char *text, struct authority *to)
{
	scoped_free char *url = text_format("http://%s", text);
	const char *rest;

	return read_url(url, to, &rest) && !*rest;
}

static int read_target(struct request *r)
{
	const char *rest = r->target.data;

	if (!rest || has_byte_below(&r->target, '!', '!'))
		return fail(r, "the target has characters that it may not have");
	if (r->tunnel)
		return !r->pinned && read_authority(rest, &r->to) && r->to.port
			       ? 0
			       : fail(r, "CONNECT takes HOST:PORT, outside any tunnel");
	r->to = r->pinned ? *r->pinned : (struct authority){ .port = HTTP_PORT };
	if (r->pinned ? *rest != '/' : !read_url(rest, &r->to, &rest))
		return fail(r, r->pinned ? "inside a tunnel the target is a path"
					 : "a proxy takes http://HOST/PATH, or CONNECT for https");
	buffer_format(&r->path, "%s%.*s", *rest == '/' ? "" : "/", (int)strcspn(rest, "#"), rest);
	return 0;
}

static int check_head(struct request *r)
{
	const http_parser *parser = &r->parser;
	struct authority host = r->to;

	if (parser->http_major != 1 || parser->http_minor > 1)
		return fail(r, "only HTTP/1.0 and HTTP/1.1 are served");
	if (r->chunked != ((parser->flags & F_CHUNKED) != 0) ||
	    (r->chunked && (!parser->http_minor || (parser->flags & F_CONTENTLENGTH))) ||
	    (r->tunnel && (r->chunked || r->body_size)))
		return fail(r, "it is not clear where the body ends");
	if (r->hosts > 1 || (!r->hosts && parser->http_minor && !r->tunnel))
		return fail(r, "a request has one Host header");
	if (r->hosts && (!read_authority(r->host.data, &host) || host.port != r->to.port ||
			 !text_equal(host.name, r->to.name)))
		return fail(r, "the Host header names another host than the target");
	return 0;
}

static void write_head(const struct request *r)
{
	buffer_format(r->out, "%s %s HTTP/1.%u\r\nHost: %s", r->method, r->path.data,
		      (unsigned int)r->parser.http_minor, r->to.name);
	if (r->to.port != HTTP_PORT)
		buffer_format(r->out, ":%u", r->to.port);
	buffer_format(r->out, "\r\n%s", r->headers.len ? r->headers.data : "");
	if (r->chunked)
		buffer_text(r->out, "Transfer-Encoding: chunked\r\n");
	else if (r->parser.flags & F_CONTENTLENGTH)
		buffer_format(r->out, "Content-Length: %" PRIu64 "\r\n", r->body_size);
	buffer_text(r->out, r->keep_alive ? "\r\n" : "Connection: close\r\n\r\n");
}

static int on_head(http_parser *parser)
{
	struct request *r = parser->data;
	const enum http_method method = parser->method;

	r->method = http_method_str(method);
	r->tunnel = method == HTTP_CONNECT;
	r->body_size = parser->flags & F_CONTENTLENGTH ? parser->content_length : 0;
	if (read_target(r) < 0 || (r->in_value && take_header(r) < 0) || check_head(r) < 0)
		return -1;
	r->keep_alive = parser->http_minor && http_should_keep_alive(parser);
	r->writes = !r->tunnel &&
		    (r->chunked || r->body_size || (method != HTTP_GET && method != HTTP_HEAD));
	r->has_head = true;
	if (!r->tunnel)
		write_head(r);
	return 0;
}

static int on_body(http_parser *parser, const char *at, size_t len)
{
	const struct request *r = parser->data;

	if (r->chunked && len)
		buffer_format(r->out, "%zx\r\n", len);
	buffer_add(r->out, at, len);
	if (r->chunked && len)
		buffer_text(r->out, "\r\n");
	return 0;
}

static int on_end(http_parser *parser)
{
	struct request *r = parser->data;

	if (r->chunked)
		buffer_text(r->out, "0\r\n\r\n");
	r->whole = true;
	http_parser_pause(parser, 1);
	return 0;
}

size_t request_parse(struct request *r, const char *data, size_t len, struct buffer *out)
{
	static const http_parser_settings callbacks = { .on_message_begin = on_begin,
							.on_url = on_url,
							.on_header_field = on_field,
							.on_header_value = on_value,
							.on_headers_complete = on_head,
							.on_body = on_body,
							.on_message_complete = on_end };

	if (r->whole || r->fault || !len)
		return 0;
	if (!r->has_head && len > REQUEST_HEAD_MAX - r->head_len)
		len = REQUEST_HEAD_MAX - r->head_len;
	r->out = out;
	const size_t taken = http_parser_execute(&r->parser, &callbacks, data, len);
	const enum http_errno error = HTTP_PARSER_ERRNO(&r->parser);

	r->head_len += taken;
	if (error != HPE_OK && error != HPE_PAUSED)
		fail(r, http_errno_description(error));
	else if (!r->has_head && r->head_len >= REQUEST_HEAD_MAX)
		fail(r, "the request's head is longer than 32 KiB");
	return taken;
}
