#include "core/url_path.h"

#include <ctype.h>

#include "core/buffer.h"
#include "core/mem.h"
#include "core/text.h"

#define ESCAPE_LEN 3
/* No server decodes more often than this. */
#define DECODINGS_MAX 4

/* The byte of an escape at this place, or 0. */
static uint8_t escaped_at(const char *at)
{
	if (at[0] != '%' || !isxdigit((unsigned char)at[1]) || !isxdigit((unsigned char)at[2]))
		return 0;
	return (uint8_t)strtoul((const char[]){ at[1], at[2], '\0' }, NULL, 16);
}

char *url_path_decode(char *text)
{
	char *out = text;

	for (const char *at = text; *at; out++) {
		const uint8_t byte = escaped_at(at);

		*(uint8_t *)out = byte ? byte : (uint8_t)*at;
		at += byte ? ESCAPE_LEN : 1;
	}
	*out = '\0';
	return text;
}

static bool add_segment(struct buffer *path, const char *at, const char *end)
{
	for (; at < end; at += *at == '%' ? ESCAPE_LEN : 1) {
		const uint8_t byte = *at == '%' ? escaped_at(at) : (uint8_t)*at;

		if (iscntrl(byte))
			return false;
		if (*at != '%' || isalnum(byte) || strchr("-._~", byte))
			buffer_add(path, &byte, 1);
		else
			buffer_format(path, "%%%02X", byte);
	}
	return true;
}

static void cut_last_segment(struct buffer *path)
{
	char *slash = path->len ? strrchr(path->data, '/') : NULL;

	if (!slash)
		return;
	*slash = '\0';
	path->len = (size_t)(slash - path->data);
}

/* Some servers take a backslash for a slash, and end a segment at a semicolon or a blank. */
static bool may_lead_up(const char *path)
{
	scoped_free char *decoded = text_copy(path);

	for (int i = 0; i < DECODINGS_MAX; i++)
		url_path_decode(decoded);
	for (char *rest = decoded, *segment; (segment = strsep(&rest, "/\\;?# "));) {
		if (text_equal(segment, ".."))
			return true;
	}
	return false;
}

char *url_path_normalise(const char *target)
{
	const char *stop = target + strcspn(target, "?#");
	scoped_buffer struct buffer path = { 0 };

	for (const char *at = target, *end; at < stop; at = end) {
		const size_t start = path.len;

		end = at + 1 + strcspn(at + 1, "/?#");
		if (!add_segment(&path, at, end))
			return NULL;
		const bool up = text_equal(path.data + start, "/..");

		if (!up && !text_equal(path.data + start, "/."))
			continue;
		cut_last_segment(&path);
		if (up)
			cut_last_segment(&path);
		if (end == stop)
			buffer_text(&path, "/");
	}
	return *target != '/' || may_lead_up(path.data) ? NULL : buffer_take(&path);
}

void url_cut_secrets(char *url)
{
	url[strcspn(url, "?#;")] = '\0';
	char *host = strstr(url, "//");
	const char *at = host ? memrchr(host + 2, '@', strcspn(host + 2, "/")) : NULL;

	if (at)
		memmove(host + 2, at + 1, strlen(at + 1) + 1);
}
