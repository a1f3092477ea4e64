/* What a client speaks, by how it begins. */
#pragma once

#include "core/cursor.h"

#define TLS_HANDSHAKE 22 /* the first byte of a hello */
#define FIRST_LINE_MAX ((size_t)8 * 1024)

enum client_protocol {
	SPEAKS_UNKNOWN, /* so far; never from FIRST_LINE_MAX bytes on */
	SPEAKS_TLS,
	SPEAKS_HTTP,
	SPEAKS_OTHER,
};

enum client_protocol first_bytes_are(struct cursor bytes);
