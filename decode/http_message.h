/*
 * Reads one HTTP/1 request or response. The result depends neither on the library beneath it nor
 * on how the bytes were cut up.
 */
#pragma once

#include "core/buffer.h"
#include "decode/http_library.h"
#include "decode/http_status.h"

/* Of a head, of a chunk's size line, and of the trailers. */
#define HTTP_LINES_MAX ((size_t)80 * 1024)

/* Any function may be NULL. One that returns a text refuses the message, with that as its fault. */
struct http_handlers {
	bool is_response;
	/*
	 * For a reader that only watches. It accepts control bytes in values, any two bytes after a
	 * chunk, a stray CR in a response's head, and a length stated in two ways, except that of a
	 * chunked request.
	 */
	bool lenient;
	/* Trailers are left out. The name may have spaces; the value has none at its start. */
	const char *(*field)(void *context, const char *name, struct cursor value);
	/* Whether the response has no body because of its request. */
	bool (*bodiless)(void *context);
	const char *(*head)(void *context);
	void (*body)(void *context, struct cursor bytes);
};

enum http_part {
	HTTP_PART_START_LINE,
	HTTP_PART_FIELDS,
	HTTP_PART_BODY,
	HTTP_PART_CHUNK_SIZE,
	HTTP_PART_CHUNK,
	HTTP_PART_CHUNK_END,
	HTTP_PART_TRAILERS,
};

struct http_message {
	/* These are known after the start line. A request without a version is 0.9. */
	unsigned int major;
	unsigned int minor;
	unsigned int status;
	struct buffer target;

	struct http_framing framing;
	bool begun;
	bool whole;
	const char *fault; /* static; why it cannot be read, or NULL */

	/* The reader's own. */
	const struct http_handlers *handlers;
	void *context;
	struct http_library *library;
	enum http_part part;
	struct buffer line;
	size_t word_len; /* of the line's method or field name, once that has ended */
	bool after_cr;
	bool after_field;
	bool has_told_length;
	uint64_t told_length; /* to the library */
	size_t lines_len;
	uint64_t left; /* of a chunk, or of its end */
};

/* The message must stay where it is from here on. */
void http_message_init(struct http_message *message, const struct http_handlers *handlers,
		       void *context);

/* Takes bytes until they run out, the message is whole, or it has a fault. */
void http_message_read(struct http_message *message, struct cursor *bytes);

/* The connection has closed in order, which makes a body with no stated length whole. */
void http_message_close(struct http_message *message);

/* No more will be read: hands over a field that was under way, also after a fault. */
void http_message_flush(struct http_message *message);

/* The memory that it holds beside itself. */
size_t http_message_held(const struct http_message *message);

/* The results stay, except for the target. It may be zeroed, or freed already. */
void http_message_free(struct http_message *message);
