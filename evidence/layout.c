#include "evidence/layout.h"

#include <errno.h>

#include "core/mem.h"
#include "core/text.h"

int layout_walk(int dir, struct names *paths, struct err *e)
{
	scoped_names struct names top = { 0 };

	if (io_list(dir, ".", &top) < 0)
		return err_set(e, errno, "cannot list the bundle");
	for (size_t i = 0; i < top.count; i++) {
		scoped_names struct names inner = { 0 };

		if (io_list(dir, top.items[i], &inner) < 0 && errno != ENOTDIR && errno != ELOOP)
			return err_set(e, errno, "cannot list %s in the bundle", top.items[i]);
		if (!inner.count)
			names_add(paths, top.items[i]);
		for (size_t k = 0; k < inner.count; k++) {
			scoped_free char *path = text_format("%s/%s", top.items[i], inner.items[k]);

			names_add(paths, path);
		}
	}
	names_sort(paths);
	return 0;
}
