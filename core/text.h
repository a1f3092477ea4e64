/* Small string helpers, and the escaping that keeps untrusted bytes harmless. */
#pragma once

#include <string.h>

#include "core/err.h"

/* Formats into a buffer, always terminated. Returns false if the text was cut. */
bool text_put(char *out, size_t size, const char *fmt, ...) printf_like(3, 4);
#define TEXT_PUT(array, ...) text_put(array, sizeof(array), __VA_ARGS__)

/* Return new strings that the caller frees. */
char *text_format(const char *fmt, ...) printf_like(1, 2) __attribute__((returns_nonnull));
char *text_copy(const char *text) __attribute__((returns_nonnull));

char *text_replace(const char *text, const char *old, const char *replacement)
	__attribute__((returns_nonnull));

bool text_equal(const char *a, const char *b);
bool text_starts(const char *text, const char *prefix);
bool text_ends(const char *text, const char *suffix);

/* Cuts white space off both ends, in place, and returns the new start. */
char *text_trim(char *text);

/* Folds ASCII letters in place, and returns text. */
char *text_lower(char *text);

/* Steps over a character and returns it. At the end or at what is not UTF-8, stays and returns 0.
 */
uint32_t text_take_utf8(const char **text);
bool text_is_utf8(const char *text);

#define TEXT_HEX_DIGITS "0123456789abcdef"
#define TEXT_HEX_DIGITS_ANY_CASE TEXT_HEX_DIGITS "ABCDEF"

/* Writes 2 * len lower-case digits and a terminator. */
void text_hex(char *out, const uint8_t *bytes, size_t len);

/* The words that agree with a count. */
static inline const char *text_agreeing(uint64_t count, const char *one, const char *many)
{
	return count == 1 ? one : many;
}

/* The same for the ending of a plain English noun. */
static inline const char *text_plural(uint64_t count)
{
	return text_agreeing(count, "", "s");
}

/* A code of the JSON, such as "shared_folder", as words. The caller frees the result. */
static inline char *text_from_code(const char *code)
{
	return text_replace(code, "_", " ");
}

#define TEXT_ESCAPE_GROWTH 4

/*
 * Writes bytes as printable ASCII: anything else becomes \xNN, and a backslash is doubled. Bytes
 * listed in keep pass unchanged. out needs len * TEXT_ESCAPE_GROWTH + 1 bytes. Returns the length.
 */
size_t text_escape_into(char *out, const uint8_t *bytes, size_t len, const char *keep);

/* The same for a whole string, with nothing kept. The caller frees the result. */
char *text_escape(const char *text) __attribute__((returns_nonnull));
