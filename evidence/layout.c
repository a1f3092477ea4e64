#include "evidence/layout.h"

#include <ctype.h>
#include <errno.h>

#include "core/digest.h"
#include "core/json.h"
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
		for (size_t k = 0; k < inner.count; k++)
			names_format(paths, "%s/%s", top.items[i], inner.items[k]);
	}
	names_sort(paths);
	return 0;
}

bool layout_is_path(const char *path)
{
	for (int part = 0; part < 2 && isalnum((unsigned char)*path); part++) {
		while (isalnum((unsigned char)*path) || (*path && strchr("._-", *path)))
			path++;
		if (*path++ != '/')
			return !path[-1];
	}
	return false;
}

bool layout_is_spare(const char *path)
{
	return text_starts(path, "network/") && text_ends(path, BUNDLE_SPARE_SUFFIX);
}

bool layout_read_sums(char *text, size_t len, json_t *listed)
{
	bool malformed = strlen(text) != len || !text_ends(text, "\n");

	for (char *rest = text; rest && *rest;) {
		char *line = strsep(&rest, "\n");

		if (!digest_is_hex(line) || !text_starts(line + DIGEST_HEX_LEN, "  ")) {
			malformed = true;
			continue;
		}
		const char *path = line + DIGEST_HEX_LEN + 2;

		line[DIGEST_HEX_LEN] = '\0';
		malformed |= json_object_get(listed, path) ||
			     json_object_set_new(listed, path, json_text(line)) < 0;
	}
	return !malformed;
}
