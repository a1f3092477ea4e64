/* A TLS ClientHello: from its records, or from the bare handshake bytes that QUIC carries. */
#pragma once

#include "core/buffer.h"
#include "decode/observer.h"

#define TLS_HELLO_MAX ((size_t)64 * 1024)

enum hello_state {
	HELLO_MORE,
	HELLO_WHOLE,
	HELLO_NOT_TLS,
	HELLO_TOO_LONG,
};

/* A zeroed struct is at the start of a stream. Free handshake. */
struct hello_reader {
	uint8_t header[5];
	size_t header_len;
	size_t record_left;
	struct buffer handshake;
};

/* Takes bytes up to the end of the hello. */
enum hello_state hello_read_records(struct hello_reader *reader, struct cursor *bytes);
enum hello_state hello_state_of(const struct buffer *handshake);

struct hello {
	struct cursor server_name; /* the first; inside the handshake */
	unsigned int server_names;
	struct shown alpn; /* joined by commas */
	char ja4[40];
};

/* Of a whole handshake. False if it is malformed; hello then has what came before the fault. */
bool hello_parse(const struct buffer *handshake, bool quic, struct hello *hello);

void hello_report(const struct buffer *handshake, bool quic, const struct observer *observer);
