#include "gateway/simulate/site_files.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "core/io.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/url_path.h"

#define ANY_HOST "default"

struct packing {
	const char *folder;
	int dir;
	int pack;
	uint64_t files;
	uint64_t bytes;
};

static int unreadable(const struct packing *p, const char *path, struct err *e)
{
	return err_usage(e, "files: cannot read %s/%s: %s", p->folder, path, strerror(errno));
}

static int pack_file(struct packing *p, const char *path, uint64_t size, struct err *e)
{
	scoped_free char *key = text_copy(path);
	size_t len;

	if (!strchr(path, '/'))
		return err_usage(
			e,
			"files: %s/%s is for no host; move it into a folder with the host's "
			"name, or into " ANY_HOST "/",
			p->folder, path);
	if (++p->files > SITE_FILES_MAX || size > SITE_BYTES_MAX - p->bytes)
		return err_usage(e, "files: %s has more than %d files or %s", p->folder,
				 SITE_FILES_MAX, units_format_size(SITE_BYTES_MAX).text);
	scoped_free char *data = io_slurp_at(p->dir, path, size, &len);

	if (!data)
		return unreadable(p, path, e);
	p->bytes += len;
	/* A host's name has no letter case. */
	for (char *at = key; *at != '/'; at++)
		*at = (char)tolower((unsigned char)*at);
	if (io_write(p->pack, key, strlen(key) + 1) < 0 ||
	    io_write(p->pack, &(uint64_t){ len }, sizeof(uint64_t)) < 0 ||
	    io_write(p->pack, data, len) < 0)
		return err_set(e, errno, "cannot pack the simulation's files");
	return 0;
}

/* No link is followed, since root reads these and the guest gets them. */
static int pack_entry(struct packing *p, const char *path, struct names *folders, struct err *e)
{
	struct stat st;

	if (fstatat(p->dir, path, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return unreadable(p, path, e);
	if (S_ISREG(st.st_mode))
		return pack_file(p, path, (uint64_t)st.st_size, e);
	if (!S_ISDIR(st.st_mode))
		return err_usage(
			e, "files: %s/%s is a link or a special file; put a copy in its place",
			p->folder, path);
	if (folders->count == SITE_FILES_MAX)
		return err_usage(e, "files: %s has more than %d folders", p->folder,
				 SITE_FILES_MAX);
	names_format(folders, "%s/", path);
	return 0;
}

static int pack_all(struct packing *p, struct err *e)
{
	scoped_names struct names folders = { 0 };

	names_add(&folders, "");
	for (size_t i = 0; i < folders.count; i++) {
		scoped_names struct names entries = { 0 };

		if (io_list(p->dir, i ? folders.items[i] : ".", &entries) < 0)
			return unreadable(p, folders.items[i], e);
		for (size_t k = 0; k < entries.count; k++) {
			scoped_free char *path =
				text_format("%s%s", folders.items[i], entries.items[k]);

			/* No host's name starts with a dot, but .git and .DS_Store do. */
			if (*path != '.' && pack_entry(p, path, &folders, e) < 0)
				return -1;
		}
	}
	return 0;
}

int site_files_pack(const char *folder, struct err *e)
{
	scoped_fd int dir = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (dir < 0)
		return err_usage(e, "files: cannot open %s: %s", folder, strerror(errno));
	scoped_fd int pack = memfd_create("tapwitness-files", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (pack < 0)
		return err_set(e, errno, "cannot pack the simulation's files");
	if (pack_all(&(struct packing){ folder, dir, pack }, e) < 0)
		return -1;
	if (fcntl(pack, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK) < 0)
		return err_set(e, errno, "cannot seal the simulation's files");
	return io_take(&pack);
}

void site_files_index(struct site_files *files, struct cursor pack)
{
	files->by_path.value_size = sizeof(struct cursor);
	while (pack.left) {
		const struct cursor path =
			cursor_take(&pack, strnlen((const char *)pack.at, pack.left) + 1);
		uint64_t len = 0;

		cursor_copy(&pack, &len, sizeof(len));
		const struct cursor bytes = cursor_take(&pack, len);

		if (!bytes.bad)
			*(struct cursor *)map_add_text(&files->by_path, (const char *)path.at,
						       NULL) = bytes;
	}
}

const struct cursor *site_files_find(const struct site_files *files, const char *host,
				     const char *target, const char **name)
{
	static const char *const ends[] = { "", "index.html", "/index.html" };
	const char *const hosts[] = { host, ANY_HOST };
	scoped_free char *path = url_path_normalise(target);

	if (!path)
		return NULL;
	url_path_decode(path);
	for (size_t i = 0; i < ARRAY_LEN(hosts) * ARRAY_LEN(ends); i++) {
		scoped_free char *key = text_format("%s%s%s", hosts[i / ARRAY_LEN(ends)], path,
						    ends[i % ARRAY_LEN(ends)]);
		const struct cursor *bytes = map_find_text(&files->by_path, key);

		if (bytes) {
			*name = map_key(&files->by_path, bytes);
			return bytes;
		}
	}
	return NULL;
}
