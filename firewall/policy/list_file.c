#include "firewall/policy/list_file.h"

#include <string.h>
#include <sys/stat.h>

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"

struct list_reading {
	const struct setting_value *value;
	list_entry_reader *read;
	json_t *entries;
};

bool list_entry_is_bare(const char *entry)
{
	return !strpbrk(entry, ".:*");
}

int list_entry_cut_port(char *entry, uint16_t *port, struct err *e)
{
	char *colon = strrchr(entry, ':');
	uint64_t number;

	*port = 0;
	if (!colon || !colon[1] || colon[1 + strspn(colon + 1, "0123456789")])
		return 0;
	/* An IPv6 address has a port only after its brackets. */
	if (colon != strchr(entry, ':') && colon[-1] != ']')
		return 0;
	if (units_number(colon + 1, 1, UINT16_MAX, &number, e) < 0)
		return err_wrap(e, "the port of '%.80s'", entry);
	*colon = '\0';
	*port = (uint16_t)number;
	return 0;
}

struct list_source list_source_open(json_t *lists, bool replayed)
{
	return (struct list_source){ lists, replayed, json_build("{}"), json_build("{}"),
				     json_build("{}") };
}

void list_source_close(struct list_source *source)
{
	json_decref(source->identities);
	json_decref(source->contents);
	json_decref(source->taken);
}

static int collect(void *context, const char *entry, struct err *e)
{
	const struct list_reading *reading = context;

	/* Some programs write an empty row as "". */
	if (!*entry)
		return 0;
	json_push(reading->entries, json_text(entry));
	return reading->read(reading->value, entry, e);
}

static int read_each(const struct setting_value *v, list_entry_reader *read, const json_t *entries,
		     struct err *e)
{
	json_each_item(entries, i, entry) {
		if (read(v, json_as_text(entry), e) < 0)
			return -1;
	}
	return 0;
}

/* Whether this is the first time that the value's key takes the list. */
static bool take(const struct setting_value *v, const char *kind, const char *list)
{
	const struct list_source *source = v->context;
	scoped_free char *name = text_format("%s %s %s", v->setting->key, kind, list);
	const bool first = !json_object_get(source->taken, name);

	json_put(source->taken, name, json_true());
	return first;
}

/* The same for every path to one file. For a path that leads nowhere, reading it will say why. */
static const char *identify(const struct list_source *source, const char *written, const char *path)
{
	struct stat st;
	scoped_free char *identity =
		stat(path, &st) < 0
			? text_format("path %s", written)
			: text_format("%ju:%ju", (uintmax_t)st.st_dev, (uintmax_t)st.st_ino);

	json_put(source->identities, written, json_text(identity));
	return json_get_text(source->identities, written);
}

static int read_from_disk(const struct setting_value *v, list_entry_reader *read, struct err *e)
{
	const struct list_source *source = v->context;
	scoped_free char *path = io_absolute(v->base, v->text);
	const char *identity = identify(source, v->text, path);
	json_t *entries = json_object_get(source->contents, identity);

	/* Another path to a file that this key has. It adds nothing, now or in a later load. */
	if (!take(v, "file", identity)) {
		if (!json_object_get(source->lists, v->text))
			json_put(source->lists, v->text, json_build("[]"));
		return 0;
	}
	if (entries) {
		json_put(source->lists, v->text, json_incref(entries));
		return read_each(v, read, entries, e);
	}
	entries = json_build("[]");
	json_put(source->contents, identity, entries);
	if (ini_read_list(path, collect, &(struct list_reading){ v, read, entries }, e) < 0)
		return -1;
	json_put(source->lists, v->text, json_incref(entries));
	return 0;
}

int list_file_read(const struct setting_value *v, list_entry_reader *read, struct err *e)
{
	const struct list_source *source = v->context;
	const json_t *known = json_object_get(source->lists, v->text);

	if (!take(v, "path", v->text))
		return 0;
	if (source->replayed || (known && !json_object_get(source->identities, v->text)))
		return read_each(v, read, known, e);
	return read_from_disk(v, read, e);
}
