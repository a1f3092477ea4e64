/* The names that become file names or JSON keys. Errors have STATUS_USAGE. */
#pragma once

#include "core/io.h"

#define NAME_LEN_MAX 64

/*
 * Accepts up to NAME_LEN_MAX letters, digits, '.', '_' and '-', starting with a letter or a
 * digit. Such a name cannot leave its folder, hide in it, or pass for a flag. what is for the
 * message, such as "guest name".
 */
must_check int name_check(const char *name, const char *what, struct err *e);
bool name_is_valid(const char *name);

/*
 * A valid name for a file that others have named, as near to its path as can be, and with its
 * ending. It is not among taken, to which it is added, and which owns it.
 */
const char *name_for_file(const char *path, struct names *taken);
