/* SQLite, for the cache. Only search loads it. */
#pragma once

#include <sqlite3.h>

#include "core/library.h"

/* clang-format off */
#define LIBSQLITE_FUNCTIONS(X)                                                                     \
	X(open_v2) X(close_v2) X(exec) X(errcode) X(errmsg) X(last_insert_rowid)                   \
	X(prepare_v2) X(bind_text) X(bind_int64) X(step) X(reset) X(finalize)                      \
	X(column_text) X(column_int64)
/* clang-format on */

struct libsqlite {
#define LIBSQLITE_MEMBER(name) LIBRARY_MEMBER(sqlite3_, name)
	LIBSQLITE_FUNCTIONS(LIBSQLITE_MEMBER)
#undef LIBSQLITE_MEMBER
};

/* NULL on error. */
const struct libsqlite *libsqlite_load(struct err *e);
