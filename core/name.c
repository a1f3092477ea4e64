#include "core/name.h"

#include <ctype.h>

#include "core/mem.h"
#include "core/text.h"

bool name_is_valid(const char *name)
{
	if (!isalnum((unsigned char)name[0]) || strlen(name) > NAME_LEN_MAX)
		return false;
	for (const char *at = name; *at; at++) {
		if (!isalnum((unsigned char)*at) && !strchr("._-", *at))
			return false;
	}
	return true;
}

int name_check(const char *name, const char *what, struct err *e)
{
	if (name_is_valid(name))
		return 0;
	return err_usage(e,
			 "'%.100s' is not a valid %s; use up to %d letters, digits, '.', '_' and "
			 "'-', starting with a letter or digit",
			 name, what, NAME_LEN_MAX);
}

const char *name_for_file(const char *path, struct names *taken)
{
	/* Room for a number in front. */
	const size_t longest =
		name_is_valid(path) && !names_has(taken, path) ? NAME_LEN_MAX : NAME_LEN_MAX - 6;
	const size_t len = strlen(path);
	scoped_free char *plain = text_copy(path + (len > longest ? len - longest : 0));
	char name[NAME_LEN_MAX + 1];

	for (char *at = plain; *at; at++) {
		if (!isalnum((unsigned char)*at) && !strchr(".-", *at))
			*at = '_';
	}
	TEXT_PUT(name, "%s", plain);
	for (unsigned int number = 1; !name_is_valid(name) || names_has(taken, name); number++)
		TEXT_PUT(name, "%u-%s", number, plain);
	names_add(taken, name);
	return taken->items[taken->count - 1];
}
