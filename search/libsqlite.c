#include "search/libsqlite.h"

const struct libsqlite *libsqlite_load(struct err *e)
{
	static struct libsqlite sqlite;
	struct library library = { "libsqlite3.so.0", "libsqlite3-0" };

#define FIND(name) LIBRARY_FIND(sqlite, &library, sqlite3_, name)
	LIBSQLITE_FUNCTIONS(FIND)
#undef FIND
	return library_check(&library, e) < 0 ? NULL : &sqlite;
}
