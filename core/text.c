#include "core/text.h"

#include <ctype.h>
#include <jansson.h>
#include <stdio.h>

#include "core/mem.h"

bool text_put(char *out, size_t size, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	const int len = vsnprintf(out, size, fmt, args);
	va_end(args);
	return len >= 0 && (size_t)len < size;
}

char *text_format(const char *fmt, ...)
{
	char *text = NULL;
	va_list args;

	va_start(args, fmt);
	const int len = vasprintf(&text, fmt, args);
	va_end(args);
	return mem_must(len < 0 ? NULL : text);
}

char *text_copy(const char *text)
{
	return mem_must(strdup(text));
}

char *text_replace(const char *text, const char *old, const char *replacement)
{
	char *result = mem_zeroed(strlen(text) + 1, strlen(replacement) + 1);

	for (char *out = result; *text;) {
		if (text_starts(text, old)) {
			out = stpcpy(out, replacement);
			text += strlen(old);
		} else {
			*out++ = *text++;
		}
	}
	return result;
}

bool text_equal(const char *a, const char *b)
{
	return strcmp(a, b) == 0;
}

bool text_starts(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_ends(const char *text, const char *suffix)
{
	const size_t len = strlen(text);
	const size_t tail = strlen(suffix);

	return len >= tail && text_equal(text + len - tail, suffix);
}

char *text_trim(char *text)
{
	while (isspace((unsigned char)*text))
		text++;
	for (size_t len = strlen(text); len && isspace((unsigned char)text[len - 1]); len--)
		text[len - 1] = '\0';
	return text;
}

char *text_lower(char *text)
{
	for (char *at = text; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	return text;
}

bool text_is_utf8(const char *text)
{
	json_t *string = json_string(text);
	const bool valid = string != NULL;

	json_decref(string);
	return valid;
}

void text_hex(char *out, const uint8_t *bytes, size_t len)
{
	static const char digits[] = "0123456789abcdef";

	for (size_t i = 0; i < len; i++) {
		*out++ = digits[bytes[i] >> 4];
		*out++ = digits[bytes[i] & 15];
	}
	*out = '\0';
}

size_t text_escape_into(char *out, const uint8_t *bytes, size_t len, const char *keep)
{
	size_t at = 0;

	for (size_t i = 0; i < len; i++) {
		const uint8_t byte = bytes[i];

		if (byte == '\\') {
			out[at++] = '\\';
			out[at++] = '\\';
		} else if ((byte >= ' ' && byte <= '~') || (byte && strchr(keep, byte))) {
			out[at++] = (char)byte;
		} else {
			out[at++] = '\\';
			out[at++] = 'x';
			text_hex(out + at, &byte, 1);
			at += 2;
		}
	}
	out[at] = '\0';
	return at;
}

char *text_escape(const char *text)
{
	const size_t len = strlen(text);
	char *out = mem_zeroed(len + 1, TEXT_ESCAPE_GROWTH);

	text_escape_into(out, (const uint8_t *)text, len, "");
	return out;
}
