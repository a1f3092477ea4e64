#include "core/name.h"

#include <ctype.h>
#include <string.h>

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
