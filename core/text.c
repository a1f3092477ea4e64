#include "core/text.h"

#include <ctype.h>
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

uint32_t text_take_utf8(const char **text)
{
	static const uint32_t least[] = { 0, 0x80, 0x800, 0x10000 };
	const uint8_t *at = (const uint8_t *)*text;
	const unsigned int more = (unsigned int)((*at >= 0xc0) + (*at >= 0xe0) + (*at >= 0xf0));
	uint32_t code = more ? *at & (0x7fU >> more >> 1) : *at;

	if (!*at || (*at >= 0x80 && *at < 0xc0) || *at >= 0xf8)
		return 0;
	for (unsigned int i = 1; i <= more; i++) {
		if ((at[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (at[i] & 0x3fU);
	}
	/* Too long a form, beyond Unicode, or a surrogate. */
	if (code < least[more] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
		return 0;
	*text += 1 + more;
	return code;
}

bool text_is_utf8(const char *text)
{
	while (text_take_utf8(&text))
		continue;
	return !*text;
}

void text_hex(char *out, const uint8_t *bytes, size_t len)
{
	static const char digits[] = TEXT_HEX_DIGITS;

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

		if (byte == '\\' && !strchr(keep, byte)) {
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
