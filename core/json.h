/* Jansson with this project's habits: building cannot fail, and reading never gives NULL text. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "core/io.h"

static inline void json_release(json_t **value)
{
	json_decref(*value);
}
#define scoped_json __attribute__((cleanup(json_release)))

/* Jansson's two loops, but they declare their variables. The outer for runs once. */
#define json_each_item(array, index, item)                                                         \
	for (size_t index = 0, index##_once = 1; index##_once; index##_once = 0)                   \
		for (json_t * (item); ((item) = json_array_get(array, index)); (index)++)
#define json_each_member(object, key, value)                                                       \
	for (const char *(key) = json_object_iter_key(json_object_iter(object)); key;              \
	     (key) = NULL)                                                                         \
		for (json_t * (value);                                                             \
		     (key) && ((value) = json_object_iter_value(json_object_key_to_iter(key)));    \
		     (key) = json_object_iter_key(                                                 \
			     json_object_iter_next(object, json_object_key_to_iter(key))))

/* json_pack that ends the process on a wrong format. Use "o" and json_text for outside text. */
json_t *json_build(const char *fmt, ...) __attribute__((returns_nonnull));

/* A string from text that may not be UTF-8, in which case it is escaped. NULL gives null. */
json_t *json_text(const char *text);
json_t *json_count(uint64_t count);
json_t *json_time(int64_t wall); /* NEVER gives null */
json_t *json_names(const struct names *names);

/* Adds the strings of an array. */
void json_to_names(const json_t *array, struct names *names);

/* An error, for another process. json_to_error returns false if value is not one. */
json_t *json_of_error(const struct err *e);
bool json_to_error(const json_t *value, struct err *e);

/* These take over the reference to value. */
void json_put(json_t *object, const char *key, json_t *value);
void json_push(json_t *array, json_t *value);
void json_merge(json_t *object, json_t *value);

/* Gives object these members of from, and null for each that it lacks. */
void json_copy_members(json_t *object, const json_t *from, const char *const *keys, size_t count);

/* What is missing or of another type reads as "", 0 or false. */
const char *json_as_text(const json_t *value) __attribute__((returns_nonnull));
bool json_get_flag(const json_t *object, const char *key);
const char *json_get_text(const json_t *object, const char *key) __attribute__((returns_nonnull));
uint64_t json_get_count(const json_t *object, const char *key);

/* A member that is no time reads as otherwise. */
int64_t json_get_time(const json_t *object, const char *key, int64_t otherwise);

/* ASCII-only text with a final newline, on one line or indented. The caller frees it. */
char *json_line(const json_t *value);
char *json_pretty(const json_t *value);

/* Reads a plain file of at most limit bytes. NULL with errno set; EBADMSG if it is not JSON. */
json_t *json_read_at(int dir, const char *path, size_t limit);
