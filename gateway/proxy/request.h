/*
 * One HTTP request from the guest, read here and written anew for the server, so that
 * the two cannot disagree on where it ends or whom it is for.
 */
#pragma once

#include "core/buffer.h"
#include "core/domains.h"
#include "decode/http_message.h"

#define REQUEST_HEAD_MAX ((size_t)32 * 1024)

struct authority {
	char name[DOMAIN_LEN_MAX + 3]; /* folded, but not yet known to be a name */
	uint16_t port;
	bool tls; /* the gateway itself speaks TLS to it */
};

struct request {
	/* These are known once has_head is set, and as far as they go after a fault. */
	bool has_head;
	const char *method;
	struct authority to;
	struct buffer path;
	bool tunnel; /* CONNECT */
	bool writes; /* it is more than a GET or HEAD with no body */
	bool keep_alive;
	bool wants_websocket;
	bool overrides_method;
	bool expects_continue;
	bool fronts;        /* its fault is a Host that is not the name of its TLS session */
	uint64_t body_size; /* if it was announced */

	bool begun;
	bool whole;
	const char *fault; /* why it is refused unread, or NULL */

	bool plain_body; /* for the caller to set: out gets the body without its chunks' framing */

	/* The reader's own. */
	struct http_message message;
	const struct authority *pinned;
	struct buffer *out;
	struct buffer host, headers;
	bool chunked;
	unsigned int hosts;
	size_t head_len;
};

/*
 * pinned is NULL for a request to a proxy. Otherwise it is whom the connection is to; if its name
 * is "", the Host header decides that, and a request without one has no name.
 */
void request_init(struct request *request, const struct authority *pinned);
void request_free(struct request *request);

/* Takes bytes up to the end of the request, and returns how many. The body is added to out. */
size_t request_parse(struct request *request, const char *data, size_t len, struct buffer *out);

struct forwarding {
	bool to_proxy;
	bool normalised; /* the path must have a normal form */
	bool websocket;
};

/* Puts the head for the server before what out has of the body. */
void request_write_head(const struct request *request, struct forwarding how, struct buffer *out);
