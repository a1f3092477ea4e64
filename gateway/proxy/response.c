#include "gateway/proxy/response.h"

static bool is_bodiless(void *context)
{
	return ((const struct response *)context)->bodiless;
}

static const char *on_head(void *context)
{
	struct response *r = context;

	r->status = r->message.status;
	return response_switches(r) && !r->may_switch ? "no upgrade was asked for" : NULL;
}

static const struct http_handlers handlers = { .is_response = true,
					       .bodiless = is_bodiless,
					       .head = on_head };

void response_init(struct response *response, bool bodiless)
{
	*response = (struct response){ .bodiless = bodiless };
	http_message_init(&response->message, &handlers, response);
}

void response_free(struct response *response)
{
	http_message_free(&response->message);
}

size_t response_read(struct response *r, const char *data, size_t len)
{
	struct http_message *m = &r->message;
	struct cursor bytes = cursor_of(data, len);

	if (!len)
		http_message_close(m);
	http_message_read(m, &bytes);
	/* After one below 200, the real one is still to come. */
	while (m->whole && m->status < HTTP_STATUS_OK && !response_switches(r)) {
		http_message_free(m);
		http_message_init(m, &handlers, r);
		http_message_read(m, &bytes);
	}
	r->whole = m->whole;
	r->keep_alive = m->whole && m->framing.keep_alive;
	r->malformed = !r->whole && (!len || m->fault);
	if (r->whole || r->malformed)
		response_free(r);
	return r->malformed ? 0 : len - bytes.left;
}
