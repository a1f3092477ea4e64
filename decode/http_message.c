/*
 * llhttp and http-parser disagree on bare line feeds, folded and oddly named fields, lists, chunk
 * extensions, limits and more, and a guest could use each of those to hide from one build. So every
 * line is split here, and the library gets it only in the plainest form that means the same. From
 * those it works out where the body ends and whether the connection lasts. Bodies pass as they are.
 */
#include "decode/http_message.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <strings.h>

#include "core/mem.h"
#include "core/text.h"

#define PROTOCOL "HTTP/"
#define STATUS_MAX 999
#define WORD_MAX 24
#define LENGTH_MAX ((uint64_t)1 << 59)
#define UNCLEAR_LENGTH "it is not clear where the body ends"

void http_message_init(struct http_message *m, const struct http_handlers *handlers, void *context)
{
	*m = (struct http_message){ .handlers = handlers, .context = context };
	m->library = http_library_new(handlers->is_response, &m->framing);
}

void http_message_free(struct http_message *m)
{
	buffer_free(&m->target);
	buffer_free(&m->line);
	http_library_free(m->library);
	m->library = NULL;
}

size_t http_message_held(const struct http_message *m)
{
	return m->target.room + m->line.room;
}

static void fail(struct http_message *m, const char *fault)
{
	m->fault = m->fault ? m->fault : fault;
}

static void fail_as_malformed(struct http_message *m)
{
	if (m->part == HTTP_PART_START_LINE)
		fail(m, "the first line is not HTTP");
	else if (m->part == HTTP_PART_FIELDS || m->part == HTTP_PART_TRAILERS)
		fail(m, "a header has characters that it may not have");
	else
		fail(m, "a chunk is malformed");
}

static bool tell_library(struct http_message *m, const char *fmt, ...) printf_like(2, 3);

/* No line comes near the limit, since each word in it is bounded. */
static bool tell_library(struct http_message *m, const char *fmt, ...)
{
	char line[4 * WORD_MAX];
	va_list args;

	va_start(args, fmt);
	(void)vsnprintf(line, sizeof(line), fmt, args);
	va_end(args);

	struct cursor bytes = cursor_of(line, strlen(line));

	return http_library_read(m->library, &bytes);
}

static void enter(struct http_message *m, enum http_part part)
{
	m->part = part;
	m->lines_len = part == HTTP_PART_FIELDS ? m->lines_len : 0;
}

static void clear_line(struct http_message *m)
{
	buffer_clear(&m->line);
	m->word_len = 0;
}

static bool is_token(uint8_t byte)
{
	return isalnum(byte) || (byte && strchr("!#$%&'*+-.^_`|~", byte));
}

static void skip_any(struct cursor *c, const char *these)
{
	while (c->left && *c->at && strchr(these, *c->at))
		cursor_u8(c);
}

static struct cursor take_until(struct cursor *c, char stop)
{
	const uint8_t *end = c->left ? memchr(c->at, stop, c->left) : NULL;

	return cursor_take(c, end ? (size_t)(end - c->at) : c->left);
}

static struct cursor trimmed(struct cursor c)
{
	skip_any(&c, " \t");
	while (c.left && isblank((int)cursor_peek(c, c.left - 1, 1)))
		c.left--;
	return c;
}

static bool is_word(struct cursor c, const char *word)
{
	return c.left == strlen(word) && strncasecmp((const char *)c.at, word, c.left) == 0;
}

static bool read_version(struct http_message *m, struct cursor word)
{
	const struct cursor protocol = cursor_take(&word, strlen(PROTOCOL));
	const uint8_t major = cursor_u8(&word), dot = cursor_u8(&word), minor = cursor_u8(&word);

	if (protocol.bad || word.bad || word.left ||
	    memcmp(protocol.at, PROTOCOL, protocol.left) != 0 || !isdigit(major) || dot != '.' ||
	    !isdigit(minor))
		return false;
	m->major = (unsigned int)(major - '0');
	m->minor = (unsigned int)(minor - '0');
	return true;
}

/* The library needs the version only to know whether the connection lasts by default. */
static const char *plain_version(const struct http_message *m)
{
	return m->major && m->minor ? "HTTP/1.1" : "HTTP/1.0";
}

static bool read_request_line(struct http_message *m, struct cursor line)
{
	const struct cursor method = take_until(&line, ' ');

	skip_any(&line, " ");

	const struct cursor target = take_until(&line, ' ');

	m->minor = 9;
	if (!target.left)
		return false;
	if (line.left) {
		skip_any(&line, " ");
		if (!read_version(m, line))
			return false;
	}
	buffer_add(&m->target, target.at, target.left);
	return tell_library(m, "%.*s %s %s\r\n", (int)method.left, (const char *)method.at,
			    is_word(method, "CONNECT") ? "host:1" : "/", plain_version(m));
}

static bool read_number(struct cursor digits, uint64_t max, uint64_t *number)
{
	*number = 0;
	do {
		const uint8_t digit = cursor_u8(&digits);

		*number = 10 * *number + (uint64_t)(digit - '0');
		if (!isdigit(digit) || *number > max)
			return false;
	} while (digits.left);
	return true;
}

static bool read_status_line(struct http_message *m, struct cursor line)
{
	uint64_t status;

	if (!read_version(m, take_until(&line, ' ')))
		return false;
	skip_any(&line, " ");
	if (!read_number(take_until(&line, ' '), STATUS_MAX, &status))
		return false;
	m->status = (unsigned int)status;
	return tell_library(m, "%s %03u \r\n", plain_version(m), m->status);
}

/* A field for each item means the same as the list. Only a few items mean anything to framing. */
static bool tell_list(struct http_message *m, const char *name, struct cursor list)
{
	static const char *const known[] = { "chunked", "close", "keep-alive" };

	do {
		const struct cursor item = trimmed(take_until(&list, ','));
		const char *word = "other";

		for (size_t i = 0; i < ARRAY_LEN(known); i++)
			word = is_word(item, known[i]) ? known[i] : word;
		if (!tell_library(m, "%s: %s\r\n", name, word))
			return false;
	} while (cursor_u8(&list));
	return true;
}

/* Clients take a response that gives the same length twice, and neither library does. */
static bool tell_length(struct http_message *m, struct cursor value)
{
	uint64_t length;

	if (!read_number(trimmed(value), LENGTH_MAX, &length))
		return false;
	if (m->handlers->lenient && m->handlers->is_response && m->has_told_length &&
	    length == m->told_length)
		return true;
	m->has_told_length = true;
	m->told_length = length;
	return tell_library(m, "Content-Length: %" PRIu64 "\r\n", length);
}

static bool tell_field(struct http_message *m, struct cursor name, struct cursor value)
{
	if (is_word(name, "content-length"))
		return tell_length(m, value);
	if (is_word(name, "transfer-encoding"))
		return tell_list(m, "Transfer-Encoding", value);
	if (is_word(name, "connection") || is_word(name, "proxy-connection"))
		return tell_list(m, "Connection", value);
	return true;
}

static void end_field(struct http_message *m)
{
	struct cursor value = cursor_of(m->line.data, m->line.len);
	const struct cursor name = cursor_take(&value, m->word_len);

	cursor_u8(&value);
	skip_any(&value, " \t");
	m->line.data[m->word_len] = '\0';
	if (m->part == HTTP_PART_FIELDS) {
		if (!m->fault && !tell_field(m, trimmed(name), value))
			fail(m, UNCLEAR_LENGTH);
		if (m->handlers->field)
			fail(m, m->handlers->field(m->context, m->line.data, value));
	}
	clear_line(m);
}

void http_message_flush(struct http_message *m)
{
	if (m->part == HTTP_PART_FIELDS && m->word_len)
		end_field(m);
}

static bool has_no_body(const struct http_message *m)
{
	if (!m->handlers->is_response)
		return false;
	return m->status / 100 == 1 || m->status == HTTP_STATUS_NO_CONTENT ||
	       m->status == HTTP_STATUS_NOT_MODIFIED ||
	       (m->handlers->bodiless && m->handlers->bodiless(m->context));
}

static void end_head(struct http_message *m)
{
	const struct http_handlers *h = m->handlers;
	struct http_framing *f = &m->framing;

	f->bodiless = has_no_body(m);

	const bool understood = tell_library(m, "\r\n");
	const bool tolerant = h->lenient && (h->is_response || !f->chunked);

	if (!understood || (f->has_length && f->has_coding && !tolerant))
		fail(m, UNCLEAR_LENGTH);
	else if (h->head)
		fail(m, h->head(m->context));
	enter(m, f->chunked ? HTTP_PART_CHUNK_SIZE : HTTP_PART_BODY);
}

/* What follows the size is an extension, which nobody here needs. */
static bool read_chunk_size(struct http_message *m)
{
	const char *line = m->line.data;
	const size_t digits = strspn(line, TEXT_HEX_DIGITS_ANY_CASE);

	if (!digits ||
	    (digits < m->line.len && !isblank((uint8_t)line[digits]) && line[digits] != ';'))
		return false;

	const uint64_t size = strtoull(line, NULL, 16);

	if (size > LENGTH_MAX || !tell_library(m, "%" PRIx64 "\r\n", size))
		return false;
	m->left = size;
	enter(m, size ? HTTP_PART_CHUNK : HTTP_PART_TRAILERS);
	return true;
}

/* Returns false if the line is malformed. */
static bool end_line(struct http_message *m, bool had_cr)
{
	const struct cursor line = cursor_of(m->line.data, m->line.len);

	if (m->part == HTTP_PART_CHUNK_SIZE) {
		if (!had_cr || !line.left || !read_chunk_size(m))
			return false;
	} else if (m->part == HTTP_PART_START_LINE) {
		if (!(m->handlers->is_response ? read_status_line : read_request_line)(m, line))
			return false;
		enter(m, HTTP_PART_FIELDS);
	} else if (line.left) {
		/* The next line may continue it. */
		m->after_field = true;
		return m->word_len;
	} else if (m->part == HTTP_PART_FIELDS) {
		end_head(m);
	} else if (!tell_library(m, "\r\n")) {
		return false;
	}
	clear_line(m);
	return true;
}

/* Judged a byte at a time, so that another protocol is given up without waiting for a line end. */
static bool fits_start_line(struct http_message *m, uint8_t byte)
{
	const size_t at = m->line.len;

	if (m->handlers->is_response)
		return at >= strlen(PROTOCOL) || byte == (uint8_t)PROTOCOL[at];
	if (!m->word_len && byte == ' ')
		m->word_len = at;
	return m->word_len || ((isupper(byte) || byte == '-') && at < WORD_MAX);
}

static bool fits_field(struct http_message *m, uint8_t byte)
{
	if (m->word_len)
		return m->handlers->lenient || byte == '\t' || !iscntrl(byte);
	if (byte == ':')
		m->word_len = m->line.len;
	return m->word_len || byte == ' ' || is_token(byte);
}

static bool fits(struct http_message *m, uint8_t byte)
{
	if (m->part == HTTP_PART_START_LINE)
		return fits_start_line(m, byte);
	if (m->part == HTTP_PART_CHUNK_SIZE)
		return m->line.len || isxdigit(byte);
	return fits_field(m, byte);
}

static bool tolerates_stray_cr(const struct http_message *m)
{
	const bool in_text =
		m->part == HTTP_PART_START_LINE ? m->line.len >= strlen(PROTOCOL) : m->word_len > 0;

	return m->handlers->lenient && m->handlers->is_response && in_text;
}

static void read_line_byte(struct http_message *m, uint8_t byte)
{
	bool had_cr = m->after_cr;

	/* Clients read on past a stray CR in a response's head, as if it were a space. */
	if (had_cr && byte != '\n' && tolerates_stray_cr(m)) {
		buffer_text(&m->line, " ");
		had_cr = false;
	}
	if (m->after_field && !isblank(byte))
		end_field(m);
	if (++m->lines_len > HTTP_LINES_MAX)
		fail(m, "a head, a chunk's line or the trailers are longer than 80 KiB");
	/* Empty lines may come before a message. */
	m->begun |= byte != '\r' && byte != '\n';
	if (m->fault || !m->begun)
		return;
	m->after_field = false;
	m->after_cr = byte == '\r';
	if (byte == '\n') {
		if (!end_line(m, had_cr))
			fail_as_malformed(m);
	} else if (had_cr || (byte != '\r' && !fits(m, byte))) {
		fail_as_malformed(m);
	} else if (byte != '\r') {
		buffer_add(&m->line, &byte, 1);
	}
}

/* Most of a head is targets and values, whose printable bytes need no judging one by one. */
static void read_line(struct http_message *m, struct cursor *bytes)
{
	read_line_byte(m, cursor_u8(bytes));
	if (m->fault || !m->word_len || m->after_cr || m->after_field)
		return;

	size_t len = 0;

	for (struct cursor c = *bytes; m->lines_len + len < HTTP_LINES_MAX; len++) {
		const uint8_t byte = cursor_u8(&c);

		if (byte < ' ' || byte > '~')
			break;
	}
	buffer_add(&m->line, cursor_take(bytes, len).at, len);
	m->lines_len += len;
}

static void read_body(struct http_message *m, struct cursor *bytes)
{
	m->framing.body = cursor_of(NULL, 0);
	if (!http_library_read(m->library, bytes))
		fail(m, UNCLEAR_LENGTH);
	else if (m->framing.body.left && m->handlers->body)
		m->handlers->body(m->context, m->framing.body);
}

static void read_chunk(struct http_message *m, struct cursor *bytes)
{
	struct cursor part = cursor_take_some(bytes, m->left);

	m->left -= part.left;
	read_body(m, &part);
	if (!m->left) {
		m->left = strlen("\r\n");
		enter(m, HTTP_PART_CHUNK_END);
	}
}

/* In a capture these two bytes may be part of a hole, and the next chunk still be there. */
static void read_chunk_end(struct http_message *m, uint8_t byte)
{
	const uint8_t wanted = --m->left ? '\r' : '\n';

	if ((byte != wanted && !m->handlers->lenient) || !tell_library(m, "%c", wanted))
		fail_as_malformed(m);
	if (!m->left)
		enter(m, HTTP_PART_CHUNK_SIZE);
}

void http_message_read(struct http_message *m, struct cursor *bytes)
{
	while (bytes->left && !m->whole && !m->fault) {
		if (m->part == HTTP_PART_BODY)
			read_body(m, bytes);
		else if (m->part == HTTP_PART_CHUNK)
			read_chunk(m, bytes);
		else if (m->part == HTTP_PART_CHUNK_END)
			read_chunk_end(m, cursor_u8(bytes));
		else
			read_line(m, bytes);
		m->whole = m->framing.ended && !m->fault;
	}
}

void http_message_close(struct http_message *m)
{
	if (m->part != HTTP_PART_BODY || m->whole || m->fault)
		return;
	http_library_close(m->library);
	m->whole = m->framing.ended;
}
