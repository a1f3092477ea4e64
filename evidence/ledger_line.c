#include "evidence/ledger_line.h"

#include <errno.h>
#include <inttypes.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"

#define NAME_HASH_LEN 16
#define BLOCK (8 * LEDGER_LINE_MAX)

static const char *const event_names[LEDGER_UNKNOWN] = { "armed",     "sealed",      "deleted",
							 "discarded", "key_rotated", "retention" };

const char *ledger_event_name(enum ledger_event event)
{
	return event_names[event];
}

enum ledger_event ledger_event_named(const char *name)
{
	enum ledger_event event = LEDGER_ARMED;

	while (event < LEDGER_UNKNOWN && !text_equal(event_names[event], name))
		event++;
	return event;
}

bool ledger_is_id(const char *text)
{
	return strspn(text, TEXT_HEX_DIGITS) == LEDGER_ID_LEN && !text[LEDGER_ID_LEN];
}

static bool read_place(const json_t *object, struct ledger_head *head)
{
	head->seq = json_get_count(object, "seq");
	return TEXT_PUT(head->id, "%s", json_get_text(object, "ledger")) &&
	       ledger_is_id(head->id) && head->seq && head->seq <= LEDGER_SEQ_MAX;
}

static bool read_entry(const json_t *fields, struct ledger_entry *entry)
{
	const char *rest = item_parse(json_get_text(fields, "run"), AREA_EVIDENCE, &entry->run);

	entry->event = ledger_event_named(json_get_text(fields, "event"));
	entry->time = json_get_time(fields, "time", NEVER);
	entry->failed = json_get_flag(fields, "failed");
	TEXT_PUT(entry->bundle.hex, "%s", json_get_text(fields, "sha256"));
	if (entry->event >= LEDGER_KEY_ROTATED)
		return true;
	if (!rest || *rest)
		return false;
	return (entry->event != LEDGER_SEALED && entry->event != LEDGER_DELETED) ||
	       digest_is_hex(entry->bundle.hex);
}

bool ledger_line_parse(const char *text, size_t len, struct ledger_line *line)
{
	*line = (struct ledger_line){ .fields = len > LEDGER_LINE_MAX
							? NULL
							: json_loadb(text, len, 0, NULL) };
	if (!read_place(line->fields, &line->head) || !read_entry(line->fields, &line->entry))
		return false;
	/* The signature covers the members, so only one way of writing them may count. */
	scoped_free char *usual = json_line(line->fields);

	line->head.hash = digest_of(text, len);
	return strlen(usual) == len && memcmp(usual, text, len) == 0;
}

void ledger_line_free(struct ledger_line *line)
{
	json_decref(line->fields);
	line->fields = NULL;
}

json_t *ledger_head_json(const struct ledger_head *head)
{
	if (!head->seq)
		return json_null();
	return json_build("{ss so ss}", "ledger", head->id, "seq", json_count(head->seq), "sha256",
			  head->hash.hex);
}

struct ledger_head ledger_head_of(const json_t *object)
{
	struct ledger_head head = { 0 };

	TEXT_PUT(head.hash.hex, "%s", json_get_text(object, "sha256"));
	return read_place(object, &head) && digest_is_hex(head.hash.hex)
		       ? head
		       : (struct ledger_head){ 0 };
}

struct ledger_name ledger_head_name(const struct ledger_head *head)
{
	struct ledger_name name;

	TEXT_PUT(name.text, LEDGER_SEQ_FORMAT "-%.*s", head->seq, NAME_HASH_LEN, head->hash.hex);
	return name;
}

const char *ledger_head_parse_name(const char *name, struct ledger_head *head)
{
	if (strspn(name, "0123456789") != LEDGER_SEQ_DIGITS || name[LEDGER_SEQ_DIGITS] != '-')
		return NULL;
	const char *hash = name + LEDGER_SEQ_DIGITS + 1;

	head->seq = strtoull(name, NULL, 10);
	TEXT_PUT(head->hash.hex, "%.*s", NAME_HASH_LEN, hash);
	return head->seq && strspn(hash, TEXT_HEX_DIGITS) == NAME_HASH_LEN ? hash + NAME_HASH_LEN
									   : NULL;
}

int ledger_each_line(int fd, uint64_t *offset, ledger_visitor *visit, void *context, struct err *e)
{
	scoped_free char *block = mem_resize(NULL, BLOCK, 1);

	for (;;) {
		const ssize_t got = io_read_at(fd, block, BLOCK, *offset);

		if (got < 0)
			return err_set(e, errno, "cannot read the ledger");
		const char *last = memrchr(block, '\n', (size_t)got);

		if (!last && (size_t)got < BLOCK)
			return 0;
		const char *end = last ? last + 1 : block + BLOCK;

		for (const char *at = block; at < end;) {
			const char *newline = memchr(at, '\n', (size_t)(end - at));
			const size_t len = (size_t)((newline ? newline + 1 : end) - at);

			*offset += len;
			const int result = visit(context, at, len, e);

			if (result)
				return result;
			at += len;
		}
	}
}
