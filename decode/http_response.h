/* The server's side of an HTTP/1 connection: each response's status, a few headers and its body. */
#pragma once

#include "core/buffer.h"
#include "decode/http_body.h"
#include "decode/http_message.h"
#include "decode/observer.h"
#include "decode/reassembly.h"

enum response_header {
	RESPONSE_LOCATION,
	RESPONSE_TYPE,
	RESPONSE_CODING,
	RESPONSE_RANGE,
	RESPONSE_HEADERS,
};

struct http_response {
	uint16_t status;
	struct shown location;
	struct shown type; /* in lower case, without parameters */
	struct body_summary body;
};

/* Whether a response has a body depends on its request. */
enum request_method {
	METHOD_NONE, /* no request waits */
	METHOD_HEAD,
	METHOD_CONNECT,
	METHOD_OTHER,
};

struct response_observer {
	enum request_method (*asked)(void *context); /* by the oldest request that waits */
	void (*answered)(void *context, const struct http_response *response);
	void *context;
	struct http_bodies *bodies;
};

/* Zero it, and set the first. */
struct response_reader {
	uint32_t start; /* the sequence number of the first byte */
	bool done;      /* what follows is not HTTP, or cannot be followed */
	bool malformed; /* and it stood in the place of a response */
	bool has_hole;
	bool started;
	bool in_body;
	struct http_message message;
	struct reassembly reassembly;
	struct buffer headers[RESPONSE_HEADERS];
	struct http_body body;
	const struct response_observer *observer;
};

/* A TCP segment. missing counts the bytes after these that were not captured. */
void response_reader_add(struct response_reader *reader, uint32_t sequence, struct cursor bytes,
			 uint32_t missing, const struct response_observer *observer);

/* The memory that it holds beside itself. */
size_t response_reader_held(const struct response_reader *reader);

/* Reports a response that is under way, and frees it all. closed says that the server sent FIN. */
void response_reader_finish(struct response_reader *reader, bool closed,
			    const struct response_observer *observer);
