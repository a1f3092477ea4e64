/* One direction of a TCP connection: put in order, and decoded as whatever it turns out to be. */
#pragma once

#include "decode/http.h"
#include "decode/reassembly.h"
#include "decode/tls.h"
#include "decode/tls_keys.h"

enum stream_mode {
	STREAM_UNKNOWN, /* any segment may start a request or hello, as after SOCKS or STARTTLS */
	STREAM_HTTP,
	STREAM_TLS,
	STREAM_DONE, /* encrypted from here on */
};

/* Zero it, and set the first three. */
struct stream {
	uint32_t start;    /* the sequence number of the first byte */
	bool on_dns_port;  /* then it is read as DNS too, until it proves to be something else */
	bool from_network; /* then it is only read as DNS */
	bool is_not_dns;
	uint32_t shift; /* of start, once that has proved wrong */
	enum stream_mode mode;
	struct reassembly reassembly;
	struct http_reader request;
	struct hello_reader hello;
	struct buffer message;
	const struct observer *observer;
	/* With STREAM_DONE: the hello's random, and the sequence number that follows the hello. */
	uint8_t random[TLS_RANDOM_SIZE];
	uint32_t hello_end;
};

/* missing counts the bytes after these that were not captured. */
void stream_add(struct stream *stream, uint32_t sequence, struct cursor bytes, uint32_t missing,
		const struct observer *observer);

/* The memory that it holds beside itself. */
size_t stream_size(const struct stream *stream);

/* Whether it is in the middle of something that finishing would lose. */
bool stream_is_pending(const struct stream *stream);

/* Decodes what waits behind holes, and frees it all. */
void stream_finish(struct stream *stream, const struct observer *observer);
