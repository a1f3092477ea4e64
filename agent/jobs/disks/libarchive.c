#include "agent/jobs/disks/libarchive.h"

const struct libarchive *libarchive_load(struct err *e)
{
	static struct libarchive archive;
	struct library library = { "libarchive.so.13", "libarchive13" };

#define FIND(name) LIBRARY_FIND(archive, &library, archive_, name)
	LIBARCHIVE_FUNCTIONS(FIND)
#undef FIND
	return library_check(&library, e) < 0 ? NULL : &archive;
}
