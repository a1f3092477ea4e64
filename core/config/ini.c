#include "core/config/ini.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <iconv.h>

#include "core/buffer.h"
#include "core/io.h"
#include "core/mem.h"
#include "core/text.h"

#define OTHERS_TEXT_MAX 250 /* so that the error is not cut */

struct reader {
	char section[INI_LINE_MAX + 1];
	struct ini_entry entry;
	ini_visitor *visit;
	void *context;
};

char *ini_read(const char *path, size_t *len, struct err *e)
{
	scoped_fd int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
	char *data = fd < 0 ? NULL : io_slurp(fd, INI_FILE_MAX, len);

	if (!data) {
		err_set(e, errno, "cannot read %s%s", path,
			errno == EFBIG ? " (the limit is 4 MiB)" : "");
		e->status = STATUS_USAGE;
	}
	return data;
}

static char *from_utf16(const char *data, size_t *len)
{
	scoped_free char *copy = memcpy(mem_zeroed(*len, 1), data, *len);
	size_t room = 2 * *len;
	char *text = mem_zeroed(room + 1, 1);
	char *in = copy;
	char *out = text;
	iconv_t converter = iconv_open("UTF-8", "UTF-16");

	if ((intptr_t)converter != -1) {
		iconv(converter, &in, len, &out, &room);
		iconv_close(converter);
	}
	/* What could not be converted shows as a NUL, which is refused with its line number. */
	*len = (size_t)(out - text) + (*len ? 1 : 0);
	return text;
}

/* By its BOM; NULL if it is not UTF-16. */
static const char *utf16_kind(const char *data, size_t len)
{
	if (len >= 2 && memcmp(data, "\xff\xfe", 2) == 0)
		return "UTF-16LE";
	return len >= 2 && memcmp(data, "\xfe\xff", 2) == 0 ? "UTF-16BE" : NULL;
}

static char *to_utf8(const char *data, size_t *len)
{
	if (utf16_kind(data, *len))
		return from_utf16(data, len);
	return memcpy(mem_zeroed(*len + 1, 1), data, *len);
}

int ini_encode_like(const struct buffer *file, const char *text, struct buffer *out, struct err *e)
{
	const char *kind = utf16_kind(file->data, file->len);
	const bool has_returns = file->len && memchr(file->data, '\r', file->len);
	scoped_free char *lines = text_replace(text, "\n", has_returns ? "\r\n" : "\n");
	size_t len = strlen(lines);
	size_t room = 2 * len;
	scoped_free char *encoded = mem_zeroed(room + 1, 1);
	char *in = lines;
	char *end = encoded;
	iconv_t converter = iconv_open(kind ? kind : "UTF-8", "UTF-8");

	if ((intptr_t)converter == -1)
		return err_set(e, errno, "cannot convert text to the file's encoding");
	iconv(converter, &in, &len, &end, &room);
	iconv_close(converter);
	if (len)
		return err_set(e, 0, "the text to add is not UTF-8");
	buffer_add(out, encoded, (size_t)(end - encoded));
	return 0;
}

/* A BOM, and the no-break and zero-width spaces that come with text pasted from a page. */
static void blank_invisibles(char *line)
{
	static const char *const invisibles[] = { "\xef\xbb\xbf", "\xc2\xa0", "\xe2\x80\x8b" };

	for (size_t i = 0; i < ARRAY_LEN(invisibles); i++) {
		const size_t len = strlen(invisibles[i]);

		for (char *at = line; (at = strstr(at, invisibles[i]));) {
			*at = ' ';
			memmove(at + 1, at + len, strlen(at + len) + 1);
		}
	}
}

static void cut_comment(char *line)
{
	const char *quote_end = line;

	for (char *at = line; *at; at++) {
		const bool starts_word = at == line || isspace((unsigned char)at[-1]);

		if (at < quote_end)
			continue;
		if ((*at == '"' || *at == '\'') && (starts_word || at[-1] == '=') &&
		    strchr(at + 1, *at)) {
			quote_end = strchr(at + 1, *at) + 1;
		} else if ((*at == '#' || *at == ';') && (starts_word || at[-1] == ']')) {
			*at = '\0';
			return;
		}
	}
}

static char *unquote(char *text)
{
	const size_t len = strlen(text);

	if (len < 2 || (text[0] != '"' && text[0] != '\'') ||
	    strchr(text + 1, text[0]) != text + len - 1)
		return text;
	text[len - 1] = '\0';
	return text + 1;
}

static int read_section(struct reader *r, const char *line, struct err *e)
{
	if (!text_ends(line, "]"))
		return err_set(e, 0, "a section line must end with ']'");
	TEXT_PUT(r->section, "%.*s", (int)strlen(line) - 2, line + 1);
	char *kind = text_trim(r->section);
	char *rest = kind + strcspn(kind, " \t");

	if (*rest)
		*rest++ = '\0';
	r->entry.section = text_lower(kind);
	r->entry.argument = unquote(text_trim(rest));
	r->entry.key = r->entry.value = NULL;
	return r->visit(r->context, &r->entry, e);
}

static int read_line(void *context, char *line, unsigned int number, struct err *e)
{
	struct reader *r = context;

	r->entry.line = number;
	if (strlen(line) > INI_LINE_MAX)
		return err_set(e, 0, "the line is longer than %d bytes; split it", INI_LINE_MAX);
	if (*line == '[')
		return read_section(r, line, e);
	if (!r->entry.section)
		return err_set(e, 0, "'%.60s' stands before any [section]", line);
	char *separator = strpbrk(line, "=:");

	if (!separator)
		return err_set(e, 0, "cannot read '%.60s'; write key = value", line);
	*separator = '\0';
	r->entry.key = text_lower(text_trim(line));
	r->entry.value = unquote(text_trim(separator + 1));
	return r->visit(r->context, &r->entry, e);
}

typedef int line_reader(void *context, char *line, unsigned int number, struct err *e);

/* Each line that has something, without its comment. */
static int each_line(const char *file, const char *data, size_t len, line_reader *read,
		     void *context, struct err *e)
{
	scoped_free char *text = to_utf8(data, &len);
	unsigned int number = 1;

	for (char *line = text; line < text + len; number++) {
		char *end = line + strcspn(line, "\r\n");
		char *next = end + (text_starts(end, "\r\n") ? 2 : 1);

		if (!*end && end < text + len) {
			err_set(e, 0, "this is not text; save the file as UTF-8");
			return err_locate(e, file, number);
		}
		*end = '\0';
		blank_invisibles(line);
		cut_comment(line);
		line = text_trim(line);
		if (*line && read(context, line, number, e) < 0)
			return err_locate(e, file, number);
		line = next;
	}
	return 0;
}

int ini_visit(const char *file, const char *data, size_t len, ini_visitor *visit, void *context,
	      struct err *e)
{
	struct reader r = { .visit = visit, .context = context };

	return each_line(file, data, len, read_line, &r, e);
}

struct list_reader {
	ini_list_visitor *visit;
	void *context;
	struct err first;
	unsigned int first_line; /* 0 while no entry is bad */
	struct buffer others;
	size_t unnamed;
};

/* It goes on past a bad entry, so that a list is not mended one error at a time. */
static int read_entries(void *context, char *line, unsigned int number, struct err *e)
{
	struct list_reader *r = context;

	for (char *entry; (entry = strsep(&line, " \t,"));) {
		if (!*entry || r->visit(r->context, entry = unquote(entry), e) == 0)
			continue;
		if (!r->first_line) {
			r->first = *e;
			r->first_line = number;
		} else if (r->others.len < OTHERS_TEXT_MAX) {
			buffer_format(&r->others, "%sline %u, '%.40s'", r->others.len ? "; " : "",
				      number, entry);
		} else {
			r->unnamed++;
		}
	}
	return 0;
}

int ini_visit_list(const char *file, const char *data, size_t len, ini_list_visitor *visit,
		   void *context, struct err *e)
{
	struct list_reader r = { visit, context };
	const int result = each_line(file, data, len, read_entries, &r, e);
	scoped_buffer struct buffer others = r.others;

	if (!r.first_line)
		return result;
	*e = r.first;
	if (others.len)
		err_append(e, "; also refused: %s", others.data);
	if (r.unnamed)
		err_append(e, "; and %zu more", r.unnamed);
	return err_locate(e, file, r.first_line);
}

int ini_read_list(const char *path, ini_list_visitor *visit, void *context, struct err *e)
{
	size_t len;
	scoped_free char *data = ini_read(path, &len, e);

	return data ? ini_visit_list(path, data, len, visit, context, e) : -1;
}
