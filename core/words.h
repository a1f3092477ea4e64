/* Splitting a configured command into arguments. No shell ever sees it. */
#pragma once

#include "core/io.h"

/* At blanks, except inside '...' or "...". Nothing else is special. Errors have STATUS_USAGE. */
must_check int words_split(const char *text, struct names *words, struct err *e);
