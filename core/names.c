#include "core/names.h"

#include <stdio.h>

#include "core/mem.h"
#include "core/text.h"

void names_add(struct names *names, const char *name)
{
	APPEND(names->items, names->count, text_copy(name));
}

void names_format(struct names *names, const char *fmt, ...)
{
	scoped_free char *name = NULL;
	va_list args;

	va_start(args, fmt);
	const int len = vasprintf(&name, fmt, args);
	va_end(args);
	names_add(names, mem_must(len < 0 ? NULL : name));
}

bool names_has(const struct names *names, const char *name)
{
	for (size_t i = 0; i < names->count; i++) {
		if (text_equal(names->items[i], name))
			return true;
	}
	return false;
}

char *names_join(const struct names *names)
{
	size_t size = 1;

	for (size_t i = 0; i < names->count; i++)
		size += strlen(names->items[i]);
	char *text = mem_zeroed(size, 1);
	char *end = text;

	for (size_t i = 0; i < names->count; i++)
		end = stpcpy(end, names->items[i]);
	return text;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

void names_sort(struct names *names)
{
	SORT(names->items, names->count, compare_names);
}

void names_free(struct names *names)
{
	for (size_t i = 0; i < names->count; i++)
		free(names->items[i]);
	free(names->items);
	*names = (struct names){ 0 };
}
