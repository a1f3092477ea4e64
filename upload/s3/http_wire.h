/*
 * What http.c and its worker say to each other. The worker has one control socket, over which it
 * is handed a stream socket for each connection to the store. On those, an exchange is:
 *
 *   to the worker     WIRE_REQUEST; then WIRE_BODY in answer to each WIRE_WANT
 *   from the worker   any of the kinds from WIRE_WANT to WIRE_MOVED; then WIRE_END
 *
 * Between exchanges, WIRE_XML is answered by WIRE_TREE. Closing the socket abandons an exchange.
 */
#pragma once

#include "core/buffer.h"

#define HTTP_WORKER_VERB "__http"
#define HTTP_WORKER_CONTROL 3

/* The most that one frame carries of a body, or of a header. */
#define WIRE_PIECE_MAX ((size_t)512 * 1024)

enum wire_kind {
	WIRE_TRUST,   /* the only certificates to trust; it comes first, if at all */
	WIRE_REQUEST, /* JSON: method, url, headers, size, direct, connect_ms */
	WIRE_BODY,
	WIRE_WANT,   /* number is how many bytes of the body */
	WIRE_REWIND, /* the body is wanted from its start again */
	WIRE_HEADER, /* one line */
	WIRE_DATA,
	WIRE_MOVED, /* the kernel has sent bytes that it had queued */
	WIRE_END,   /* number is an enum http_outcome, and the payload its cause */
	WIRE_XML,
	WIRE_TREE, /* JSON as from xml_parse, or nothing if it was not XML */
};

struct wire_frame {
	uint32_t kind;
	uint32_t number;
	uint32_t len; /* of the payload that follows */
};

/* Returns -1 with errno set, and never raises SIGPIPE. */
must_check int wire_send(int socket, enum wire_kind kind, const void *payload, size_t len);

/* For a sender of many small frames: the first adds one to a queue, and the second empties that. */
void wire_queue(struct buffer *queue, enum wire_kind kind, uint32_t number, const void *payload,
		uint32_t len);
must_check int wire_flush(int socket, struct buffer *queue);

/*
 * Replaces the payload, which is terminated. Returns -1 with errno set: EMSGSIZE for a payload over
 * limit, and ECONNRESET at the end. Nothing else about the frame has been checked.
 */
must_check int wire_receive(int socket, struct wire_frame *frame, struct buffer *payload,
			    size_t limit);
