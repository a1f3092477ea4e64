#include "gateway/proxy/response.h"

void response_init(struct response *response, bool bodiless)
{
	*response = (struct response){ .bodiless = bodiless };
	http_parser_init(&response->parser, HTTP_RESPONSE);
	response->parser.data = response;
}

/* To the parser, 1 means that no body follows, whatever the headers say. */
static int on_head(http_parser *parser)
{
	struct response *r = parser->data;

	r->status = parser->status_code;
	if (r->status == HTTP_STATUS_SWITCHING_PROTOCOLS)
		return -1;
	return r->bodiless || r->status < HTTP_STATUS_OK || r->status == HTTP_STATUS_NO_CONTENT ||
	       r->status == HTTP_STATUS_NOT_MODIFIED;
}

static int on_end(http_parser *parser)
{
	struct response *r = parser->data;

	if (r->status < HTTP_STATUS_OK)
		return 0;
	r->whole = true;
	r->keep_alive = http_should_keep_alive(parser);
	http_parser_pause(parser, 1);
	return 0;
}

size_t response_read(struct response *r, const char *data, size_t len)
{
	static const http_parser_settings callbacks = { .on_headers_complete = on_head,
							.on_message_complete = on_end };
	const size_t taken = http_parser_execute(&r->parser, &callbacks, data, len);

	r->malformed = !r->whole && (!len || HTTP_PARSER_ERRNO(&r->parser) != HPE_OK);
	return r->malformed ? 0 : taken;
}
