#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/report/render.h"

/* These only occur inside strings, and must not end the script element that one is pasted into. */
static void put_safely(const char *text, FILE *out)
{
	while (*text) {
		const size_t len = strcspn(text, "<>&\x7f");

		(void)fwrite(text, 1, len, out);
		text += len;
		if (*text)
			(void)fprintf(out, "\\u%04x", (unsigned int)*text++);
	}
}

static void put_row(const struct report *r, const struct section *section, size_t index, FILE *out)
{
	scoped_json json_t *row = section->describe(r->dossier, section->rows[index]);
	scoped_free char *line = json_line(row);

	put_safely(text_trim(line), out);
}

void render_json(const struct report *r, FILE *out)
{
	scoped_free char *head = json_pretty(r->head);

	head[strlen(head) - strlen("\n}\n")] = '\0';
	put_safely(head, out);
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
