#include "gateway/proxy/first_bytes.h"

#include <ctype.h>

#define TLS_MAJOR 3
#define METHOD_MAX 16
#define VERSION " HTTP/1."

enum client_protocol first_bytes_are(struct cursor bytes)
{
	size_t method = 0;

	if (cursor_peek(bytes, 0, 1) == TLS_HANDSHAKE && bytes.left == 1)
		return SPEAKS_UNKNOWN;
	if (cursor_peek(bytes, 0, 2) == (TLS_HANDSHAKE << 8 | TLS_MAJOR))
		return SPEAKS_TLS;
	while (method <= METHOD_MAX && isupper((int)cursor_peek(bytes, method, 1)))
		method++;
	if (method == bytes.left)
		return SPEAKS_UNKNOWN;
	if (!method || method > METHOD_MAX || cursor_peek(bytes, method, 1) != ' ')
		return SPEAKS_OTHER;
	const uint8_t *end = memchr(bytes.at, '\n', bytes.left);

	if (!end)
		return bytes.left < FIRST_LINE_MAX ? SPEAKS_UNKNOWN : SPEAKS_HTTP;
	return memmem(bytes.at, (size_t)(end - bytes.at), VERSION, strlen(VERSION)) ? SPEAKS_HTTP
										    : SPEAKS_OTHER;
}
