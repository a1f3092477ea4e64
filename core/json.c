#include "core/json.h"

#include <errno.h>

#include "core/clock.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"

json_t *json_build(const char *fmt, ...)
{
	json_error_t error;
	va_list args;

	va_start(args, fmt);
	json_t *value = json_vpack_ex(&error, 0, fmt, args);
	va_end(args);
	if (!value) {
		log_line("cannot build JSON %s: %s", fmt, error.text);
		abort();
	}
	return value;
}

json_t *json_text(const char *text)
{
	json_t *value = text ? json_string(text) : json_null();

	if (value)
		return value;
	scoped_free char *escaped = text_escape(text);

	return mem_must(json_string(escaped));
}

json_t *json_count(uint64_t count)
{
	return mem_must(json_integer(count > INT64_MAX ? INT64_MAX : (json_int_t)count));
}

json_t *json_time(int64_t wall)
{
	return json_text(wall == NEVER ? NULL : clock_format(wall).text);
}

int64_t json_get_time(const json_t *object, const char *key, int64_t otherwise)
{
	int64_t wall;

	return clock_parse(json_get_text(object, key), &wall) ? wall : otherwise;
}

json_t *json_names(const struct names *names)
{
	json_t *array = json_build("[]");

	for (size_t i = 0; i < names->count; i++)
		json_push(array, json_text(names->items[i]));
	return array;
}

json_t *json_of_error(const struct err *e)
{
	return json_build("{so si sb}", "error", json_text(e->text), "status", (int)e->status,
			  "located", e->located);
}

bool json_to_error(const json_t *value, struct err *e)
{
	if (!json_object_get(value, "error"))
		return false;
	err_as(e, (enum status)json_get_count(value, "status"), "%s",
	       json_get_text(value, "error"));
	e->located = json_get_flag(value, "located");
	return true;
}

static void must(int result)
{
	if (result < 0) {
		log_line("cannot extend a JSON value");
		abort();
	}
}

void json_put(json_t *object, const char *key, json_t *value)
{
	must(json_object_set_new(object, key, value));
}

void json_push(json_t *array, json_t *value)
{
	must(json_array_append_new(array, value));
}

void json_merge(json_t *object, json_t *value)
{
	must(json_object_update_new(object, value));
}

void json_copy_members(json_t *object, const json_t *from, const char *const *keys, size_t count)
{
	for (size_t i = 0; i < count; i++)
		json_merge(object, json_build("{sO?}", keys[i], json_object_get(from, keys[i])));
}

const char *json_as_text(const json_t *value)
{
	return json_is_string(value) ? json_string_value(value) : "";
}

bool json_get_flag(const json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

const char *json_get_text(const json_t *object, const char *key)
{
	return json_as_text(json_object_get(object, key));
}

uint64_t json_get_count(const json_t *object, const char *key)
{
	const json_int_t count = json_integer_value(json_object_get(object, key));

	return count < 0 ? 0 : (uint64_t)count;
}

void json_to_names(const json_t *array, struct names *names)
{
	json_each_item(array, i, item) {
		if (json_is_string(item))
			names_add(names, json_string_value(item));
	}
}

static char *dump(const json_t *value, size_t flags)
{
	scoped_free char *text =
		mem_must(json_dumps(value, flags | JSON_ENSURE_ASCII | JSON_ENCODE_ANY));

	return text_format("%s\n", text);
}

char *json_line(const json_t *value)
{
	return dump(value, JSON_COMPACT);
}

char *json_pretty(const json_t *value)
{
	return dump(value, JSON_INDENT(2));
}

json_t *json_read_at(int dir, const char *path, size_t limit)
{
	size_t len;
	scoped_free char *text = io_slurp_at(dir, path, limit, &len);
	json_t *value = text ? json_loadb(text, len, JSON_REJECT_DUPLICATES, NULL) : NULL;

	if (text && !value)
		errno = EBADMSG;
	return value;
}
