#include "report/read/key_log.h"

#include <limits.h>

#include "core/mem.h"
#include "core/text.h"
#include "evidence/layout.h"
#include "evidence/unpack.h"

#define LINE_LEN_MAX 512
#define LINES_BYTES_MAX MIB

struct reading {
	struct tls_keys *keys;
	int left_out;
};

int key_log_each(const struct input_reader *input, key_log_visitor *visit, void *context,
		 struct err *e)
{
	scoped_buffer struct buffer lines = { 0 };
	char line[LINE_LEN_MAX];

	if (!input->manifest || !names_has(&input->files, BUNDLE_TLS_KEYS))
		return 0;
	scoped_unpack struct unpack *in = unpack_open(input, BUNDLE_TLS_KEYS, UNPACK_NEVER, e);

	if (!in)
		return -1;
	while (fgets(line, sizeof(line), unpack_stream(in))) {
		if (text_ends(line, "\n"))
			buffer_text(&lines, line);
		if (lines.len < LINES_BYTES_MAX)
			continue;
		visit(context, &lines);
		buffer_clear(&lines);
	}
	if (lines.len)
		visit(context, &lines);
	return unpack_trouble(in)
		       ? err_set(e, 0, "cannot read " BUNDLE_TLS_KEYS ": %s", unpack_trouble(in))
		       : 0;
}

static void add_lines(void *context, const struct buffer *lines)
{
	struct reading *r = context;
	scoped_free char *copy = text_copy(lines->data);

	for (char *rest = copy; rest;) {
		if (!tls_keys_add_line(r->keys, strsep(&rest, "\n")) && r->left_out < INT_MAX)
			r->left_out++;
	}
}

int key_log_read(const struct input_reader *input, struct tls_keys *keys, struct err *e)
{
	struct reading r = { keys };

	return key_log_each(input, add_lines, &r, e) < 0 ? -1 : r.left_out;
}
