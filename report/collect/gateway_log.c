#include "report/collect/gateway_log.h"

#include <inttypes.h>

#include "core/buffer.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/url_path.h"
#include "evidence/input_lines.h"
#include "evidence/layout.h"
#include "report/collect/gateway_row.h"

#define TEXT_MAX 1024 /* a DNS name fits, even with every byte escaped */
#define OPEN_MAX 4096
#define ADDRESSES_MAX 64

/* A line, with its own copy of the texts. */
struct record {
	struct gateway_row entry; /* but for its texts */
	char texts[GATEWAY_ROW_TEXTS][TEXT_MAX];
	char path[TEXT_MAX];
	uint64_t status;
};

struct log_reader {
	struct tables *tables;
	struct map open; /* an id to its struct record */
};

static void copy_text(char out[TEXT_MAX], const char *text)
{
	if (!text_put(out, TEXT_MAX, "%s", text))
		memcpy(out + TEXT_MAX - sizeof("..."), "...", sizeof("..."));
}

/* Sorted, since a server may rotate its answers. */
static void copy_addresses(char out[TEXT_MAX], const json_t *list)
{
	scoped_names struct names sorted = { 0 };
	scoped_buffer struct buffer text = { 0 };

	for (size_t i = 0; i < json_array_size(list) && i < ADDRESSES_MAX; i++) {
		const char *address = json_string_value(json_array_get(list, i));

		names_add(&sorted, address ? address : "?");
	}
	names_sort(&sorted);
	for (size_t i = 0; i < sorted.count; i++)
		buffer_format(&text, "%s%s", i ? "," : "", sorted.items[i]);
	if (json_array_size(list) > ADDRESSES_MAX)
		buffer_text(&text, ",...");
	copy_text(out, text.len ? text.data : "");
}

static void read_texts(struct record *r, const json_t *line, const char *kind)
{
	static const char *const keys[GATEWAY_ROW_TEXTS] = {
		[GATEWAY_ROW_NAME] = "name",         [GATEWAY_ROW_METHOD] = "method",
		[GATEWAY_ROW_TYPE] = "type",         [GATEWAY_ROW_CLASS] = "class",
		[GATEWAY_ROW_DECISION] = "decision", [GATEWAY_ROW_REASON] = "reason",
		[GATEWAY_ROW_ADDRESS] = "address",   [GATEWAY_ROW_RULE] = "rule",
		[GATEWAY_ROW_SENT] = "sha256",
	};
	char *name = r->texts[GATEWAY_ROW_NAME];

	for (size_t i = 0; i < GATEWAY_ROW_TEXTS; i++)
		copy_text(r->texts[i], keys[i] ? json_get_text(line, keys[i]) : "");
	copy_text(r->texts[GATEWAY_ROW_KIND], kind);
	copy_text(r->path, json_get_text(line, "path"));
	if (json_object_get(line, "bound"))
		TEXT_PUT(r->texts[GATEWAY_ROW_BOUND], "%s:%" PRIu64, json_get_text(line, "bound"),
			 json_get_count(line, "bound_port"));
	if (text_equal(kind, "dns")) {
		copy_addresses(r->texts[GATEWAY_ROW_ADDRESS], json_object_get(line, "addresses"));
		copy_addresses(r->texts[GATEWAY_ROW_REMOVED], json_object_get(line, "removed"));
	}
	text_lower(name);
	if (text_ends(name, ".") && !text_ends(name, ".."))
		name[strlen(name) - 1] = '\0';
}

static bool is_count(const json_t *line, const char *key)
{
	const json_t *value = json_object_get(line, key);

	return json_is_integer(value) && json_integer_value(value) >= 0;
}

/* What the verdict and the sums rest on must be there, or the line is damaged. */
static bool is_sound(const json_t *line)
{
	const char *event = json_get_text(line, "event");
	const char *decision = json_get_text(line, "decision");
	const char *class = json_get_text(line, "class");
	const bool sized = is_count(line, "bytes_from_guest") && is_count(line, "bytes_to_guest");

	if (json_get_time(line, "time", NEVER) == NEVER ||
	    (*class && !text_equal(class, "read") && !text_equal(class, "write")))
		return false;
	if (text_equal(event, "unlogged"))
		return text_equal(decision, "refused") && json_get_count(line, "count");
	if (!text_equal(decision, "allowed") && !text_equal(decision, "audited") &&
	    !text_equal(decision, "refused") && !text_equal(decision, "failed"))
		return false;
	if (text_equal(event, "open"))
		return is_count(line, "id");
	return sized && (text_equal(event, "dns") || text_equal(event, "close"));
}

/* A name with no class that was tried at all got past the lists. */
static bool was_audited(const struct record *r, const json_t *line)
{
	return text_equal(r->texts[GATEWAY_ROW_DECISION], "audited") ||
	       (text_equal(r->texts[GATEWAY_ROW_DECISION], "failed") &&
		!json_get_flag(line, "simulated") && *r->texts[GATEWAY_ROW_NAME] &&
		!*r->texts[GATEWAY_ROW_CLASS]);
}

static const char *kind_of(const json_t *line)
{
	const char *event = json_get_text(line, "event");

	if (text_equal(event, "unlogged") || text_equal(event, "dns"))
		return event;
	if (*json_get_text(line, "kind"))
		return json_get_text(line, "kind");
	/* Earlier versions logged no kind. */
	return text_equal(json_get_text(line, "method"), "CONNECT") ? "tunnel" : "http";
}

static void read_record(struct record *r, const json_t *line)
{
	const char *event = json_get_text(line, "event");
	const bool unlogged = text_equal(event, "unlogged");
	const int64_t time = json_get_time(line, "time", 0);
	const uint64_t port = json_get_count(line, "port");

	read_texts(r, line, kind_of(line));
	r->status = json_get_count(line, "status");
	r->entry = (struct gateway_row){
		.seen = { { time }, time, unlogged ? json_get_count(line, "count") : 1 },
		.port = port && port <= UINT16_MAX ? (int32_t)port : -1,
		.unclosed = text_equal(event, "open"),
		.audited = was_audited(r, line),
		.inspected = json_get_flag(line, "inspected"),
		.simulated = json_get_flag(line, "simulated"),
		.bytes = { [SIDE_GUEST] = json_get_count(line, "bytes_from_guest"),
			   [SIDE_NETWORK] = json_get_count(line, "bytes_to_guest") },
	};
}

static void settle(struct tables *tables, const struct record *r)
{
	const char *const words[] = { r->texts[GATEWAY_ROW_DECISION], r->texts[GATEWAY_ROW_REASON],
				      r->texts[GATEWAY_ROW_CLASS],    r->texts[GATEWAY_ROW_TYPE],
				      r->texts[GATEWAY_ROW_METHOD],   r->path };
	scoped_buffer struct buffer detail = { 0 };
	struct gateway_row one = r->entry;

	for (size_t i = 0; i < GATEWAY_ROW_TEXTS; i++)
		one.texts[i] = r->texts[i];
	for (size_t i = 0; i < ARRAY_LEN(words); i++)
		buffer_format(&detail, "%s%s", i && *words[i] ? " " : "", words[i]);
	if (r->status)
		buffer_format(&detail, ", status %" PRIu64, r->status);
	if (*one.texts[GATEWAY_ROW_REMOVED])
		buffer_format(&detail, ", removed %s", one.texts[GATEWAY_ROW_REMOVED]);
	if (one.seen.count > 1)
		buffer_format(&detail, ", %" PRIu64 " times", one.seen.count);
	if (one.unclosed)
		buffer_text(&detail, ", never closed");
	gateway_row_add(tables, &one, detail.data);
}

static void settle_open(struct log_reader *reading, struct record *record)
{
	settle(reading->tables, record);
	map_remove(&reading->open, record);
}

static void hold_open(struct log_reader *reading, uint64_t id, const struct record *record)
{
	struct record *same = map_find(&reading->open, &id, sizeof(id));

	if (same)
		settle_open(reading, same);
	if (reading->open.count == OPEN_MAX) {
		reading->tables->totals.cuts[CUT_OPEN_GATEWAY_ROWS]++;
		settle_open(reading, map_first(&reading->open));
	}
	*(struct record *)map_add(&reading->open, &id, sizeof(id), NULL) = *record;
}

static void note_connection(struct tables *tables, const json_t *line, const struct record *r)
{
	const uint16_t port = (uint16_t)json_get_count(line, "guest_port");
	bool fresh = false;
	struct gateway_connection *connection =
		port ? map_add(&tables->gateway_connections, &port, sizeof(port), &fresh) : NULL;

	if (!fresh)
		return;
	TEXT_PUT(connection->name, "%s", r->texts[GATEWAY_ROW_NAME]);
	connection->caught = *r->texts[GATEWAY_ROW_BOUND];
}

/* It was opened in an earlier bundle, which has its row, and did nothing in this one. */
static bool only_stayed_open(const json_t *line, const struct record *r)
{
	return json_get_flag(line, "continued") && !r->entry.bytes[SIDE_GUEST] &&
	       !r->entry.bytes[SIDE_NETWORK] &&
	       !text_equal(r->texts[GATEWAY_ROW_DECISION], "refused");
}

static void on_line(void *context, json_t *line)
{
	struct log_reader *reading = context;
	const uint64_t id = json_get_count(line, "id");
	struct record record;

	/* The question or request that it was for has its own line, or else the bundle a gap. */
	if (text_equal(json_get_text(line, "event"), "lookup"))
		return;
	/* The frames show a lease. */
	if (text_equal(json_get_text(line, "event"), "dhcp"))
		return;
	if (!is_sound(line)) {
		reading->tables->totals.cuts[CUT_GATEWAY_LINES]++;
		return;
	}
	read_record(&record, line);
	if (reading->tables->hides_secrets && record.entry.inspected)
		url_cut_secrets(record.path);
	if (record.entry.unclosed) {
		note_connection(reading->tables, line, &record);
		hold_open(reading, id, &record);
		return;
	}

	struct record *opened =
		is_count(line, "id") ? map_find(&reading->open, &id, sizeof(id)) : NULL;

	if (opened) {
		record.entry.seen.first = opened->entry.seen.first;
		record.entry.audited |= opened->entry.audited;
		map_remove(&reading->open, opened);
	}
	if (!only_stayed_open(line, &record))
		settle(reading->tables, &record);
}

bool gateway_log_exists(const struct input_reader *input)
{
	return input->manifest && names_has(&input->files, BUNDLE_GATEWAY_LOG);
}

int gateway_log_read(const struct input_reader *input, struct tables *tables, struct err *e)
{
	struct log_reader reading = { tables, { sizeof(struct record) } };

	if (!gateway_log_exists(input))
		return 0;

	const int damaged = input_each_line(input, BUNDLE_GATEWAY_LOG, on_line, &reading,
					    &tables->totals.gateway_torn, e);

	while (reading.open.count)
		settle_open(&reading, map_first(&reading.open));
	map_free(&reading.open);
	if (damaged < 0)
		return -1;
	tables->totals.cuts[CUT_GATEWAY_LINES] += (uint64_t)damaged;
	return 0;
}
