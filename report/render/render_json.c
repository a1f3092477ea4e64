#include <string.h>

#include "core/json.h"
#include "core/mem.h"
#include "report/render/render.h"

#define COMPACT (JSON_COMPACT | JSON_ENSURE_ASCII)

/* These only occur inside strings, and must not end the script element that one is pasted into. */
#define UNSAFE "<>&\x7f"

static void put_safely(const json_t *value, size_t flags, FILE *out)
{
	scoped_free char *text = mem_must(json_dumps(value, flags));

	for (const char *rest = text; *rest;) {
		const size_t len = strcspn(rest, UNSAFE);

		(void)fwrite_unlocked(rest, 1, len, out);
		rest += len;
		if (*rest)
			(void)fprintf(out, "\\u%04x", (unsigned int)*rest++);
	}
}

static int count_safely(const char *text, size_t len, void *size)
{
	for (size_t i = 0; i < len; i++)
		*(size_t *)size += strchr(UNSAFE, text[i]) ? strlen("\\u0000") : 1;
	return 0;
}

void render_json_line(const json_t *value, FILE *out)
{
	put_safely(value, COMPACT, out);
	(void)fputc('\n', out);
}

size_t render_json_size(const json_t *value)
{
	size_t size = 0;

	json_dump_callback(value, count_safely, &size, COMPACT);
	return size;
}

/* The keys are ours and half of the text, and the library would examine each of their letters. */
static void put_row(const struct report *r, const struct section *section, size_t index, FILE *out)
{
	scoped_json json_t *row = section->describe(r->input, section->rows[index]);

	const char *before = "{\"";

	json_each_member(row, key, value) {
		(void)fputs_unlocked(before, out);
		(void)fputs_unlocked(key, out);
		(void)fputs_unlocked("\":", out);
		if (json_is_null(value))
			(void)fputs_unlocked("null", out);
		else
			put_safely(value, COMPACT | JSON_ENCODE_ANY, out);
		before = ",\"";
	}
	(void)fputc('}', out);
}

void render_json(const struct report *r, FILE *out)
{
	const char *before = "{";

	json_each_member(r->head, key, value) {
		(void)fprintf(out, "%s\n  \"%s\": ", before, key);
		put_safely(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII, out);
		before = ",";
	}
	for (const struct section *s = r->sections; s < r->sections + SECTIONS; s++) {
		(void)fprintf(out, ",\n  \"%s\": [", s->key);
		for (size_t i = 0; i < report_shown(r, s); i++) {
			(void)fputs(i ? ",\n    " : "\n    ", out);
			put_row(r, s, i, out);
		}
		(void)fputs(s->count ? "\n  ]" : "]", out);
	}
	(void)fputs("\n}\n", out);
}

void render_timeline(const struct report *r, FILE *out)
{
	const struct section *timeline = &r->sections[SECTION_TIMELINE];

	for (size_t i = 0; i < timeline->count; i++) {
		put_row(r, timeline, i, out);
		(void)fputc('\n', out);
	}
}
