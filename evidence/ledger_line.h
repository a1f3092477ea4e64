/* One line of a ledger, and reading a ledger's lines. docs/ledger.md has the format. */
#pragma once

#include "core/digest.h"
#include "core/units.h"
#include "evidence/item.h"

#define LEDGER_FORMAT 1
#define LEDGER_FILE "ledger.jsonl"
#define LEDGER_STAMPS "stamps"
#define LEDGER_ID_LEN 16
#define LEDGER_LINE_MAX (32 * KIB)
#define LEDGER_SEQ_MAX UINT64_C(999999999999)
#define LEDGER_SEQ_FORMAT "%012" PRIu64
#define LEDGER_SEQ_DIGITS 12

enum ledger_event {
	LEDGER_ARMED,
	LEDGER_SEALED,
	LEDGER_DELETED,   /* by retention */
	LEDGER_DISCARDED, /* its guest never ran */
	/* These are about no run. */
	LEDGER_KEY_ROTATED,
	LEDGER_RETENTION,
	LEDGER_UNKNOWN, /* from a later version */
};

struct ledger_entry {
	enum ledger_event event;
	int64_t time;
	struct item run;
	struct digest bundle; /* for sealed and deleted; else "" */
	bool failed;          /* sealed as that */
};

/* A line, as others name it. It stands for all lines up to it. Zeroed, it is before the first. */
struct ledger_head {
	char id[LEDGER_ID_LEN + 1];
	uint64_t seq;
	struct digest
		hash; /* of the line with its line feed; where a name gives it, only its start */
};

struct ledger_line {
	struct ledger_head head;
	struct ledger_entry entry;
	json_t *fields;
};

const char *ledger_event_name(enum ledger_event event);
enum ledger_event ledger_event_named(const char *name);
bool ledger_is_id(const char *text);

/* Whether the text has the form of a line. Nothing says yet who wrote it. Free line either way. */
must_check bool ledger_line_parse(const char *text, size_t len, struct ledger_line *line);
void ledger_line_free(struct ledger_line *line);
#define scoped_ledger_line __attribute__((cleanup(ledger_line_free)))

/* { ledger, seq, sha256 }, and back. Anything else gives a zeroed head. */
json_t *ledger_head_json(const struct ledger_head *head);
struct ledger_head ledger_head_of(const json_t *object);

struct ledger_name {
	char text[48];
};

/* "SEQ-HASH", with which the names of stamps and pieces begin. The second returns the rest or NULL.
 */
struct ledger_name ledger_head_name(const struct ledger_head *head);
const char *ledger_head_parse_name(const char *name, struct ledger_head *head);

/* A visitor that returns 1 ends the reading. One that is too long to be a line comes in parts. */
typedef int ledger_visitor(void *context, const char *text, size_t len, struct err *e);

/* Visits each whole line from *offset on, which moves past it. What a kill left is no line. */
must_check int ledger_each_line(int fd, uint64_t *offset, ledger_visitor *visit, void *context,
				struct err *e);
