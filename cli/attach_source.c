#include "cli/attach_source.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"

#define DEPTH_MAX 16

/* The file's texts must outlive source. shown is for messages. */
static int read_file(struct attach_source *source, int fd, struct attachment file,
		     const char *shown, struct err *e)
{
	char *data = fd < 0 ? NULL : io_slurp(fd, BUNDLE_ATTACHMENT_MAX, &file.len);

	if (!data && errno == EFBIG)
		return err_set(e, 0, "%s is over the limit of %s; attach its end with 'tail -c'",
			       shown, units_format_size(BUNDLE_ATTACHMENT_MAX).text);
	if (!data)
		return err_set(e, errno, "cannot read %s", shown);
	file.data = data;
	source->contents[source->count] = data;
	source->files[source->count++] = file;
	return 0;
}

/* The folder may be a guest's, whose links would lead to the host's own files. */
static int read_member(struct attach_source *source, int dir, const char *entry, const char *path,
		       struct err *e)
{
	scoped_free char *shown = text_escape(path);
	scoped_fd int fd = io_open_plain(dir, entry);

	if (fd < 0 && (errno == ELOOP || errno == EINVAL)) {
		log_line("left out: %s, which is not a plain file", shown);
		source->left_out++;
		return 0;
	}
	if (source->count == BUNDLE_ATTACHMENTS_MAX)
		return err_set(e, 0, "the folder has more than %d files; attach a tar of it",
			       BUNDLE_ATTACHMENTS_MAX);
	names_add(&source->sources, shown);
	const struct attachment file = { name_for_file(path, &source->names),
					 source->sources.items[source->sources.count - 1] };

	return read_file(source, fd, file, shown, e);
}

/* NOLINTNEXTLINE(misc-no-recursion): DEPTH_MAX ends it */
static int read_folder(struct attach_source *source, int dir, const char *path, unsigned int depth,
		       struct err *e)
{
	scoped_free char *shown = text_escape(path);
	scoped_names struct names entries = { 0 };

	if (depth > DEPTH_MAX)
		return err_set(e, 0, "the folder is more than %d deep; attach a tar of it",
			       DEPTH_MAX);
	if (io_list(dir, ".", &entries) < 0)
		return err_set(e, errno, "cannot list %s", shown);
	for (size_t i = 0; i < entries.count; i++) {
		scoped_free char *inner = text_format("%s/%s", path, entries.items[i]);
		scoped_fd int folder = io_open_dir(dir, entries.items[i]);

		if ((folder >= 0 ? read_folder(source, folder, inner, depth + 1, e)
				 : read_member(source, dir, entries.items[i], inner, e)) < 0)
			return -1;
	}
	return 0;
}

int attach_source_read(struct attach_source *source, const char *path, const char *as,
		       struct err *e)
{
	scoped_fd int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	scoped_free char *real = folder < 0 ? NULL : realpath(path, NULL);
	const char *name = as ? as : basename(real ? real : path);

	if ((as || folder < 0) && name_check(name, "attachment name", e) < 0)
		return err_wrap(e, "choose a name with --as");
	if (folder >= 0 && !text_equal(path, "-")) {
		if (read_folder(source, folder, name, 0, e) < 0)
			return err_wrap(e, "nothing was attached");
		return source->count ? 0 : err_set(e, 0, "%s has no file to attach", path);
	}
	scoped_fd int fd = text_equal(path, "-") ? dup(STDIN_FILENO)
						 : open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);

	names_add(&source->names, name);
	return read_file(source, fd, (struct attachment){ source->names.items[0] }, path, e);
}

void attach_source_free(struct attach_source *source)
{
	for (size_t i = 0; i < source->count; i++)
		free(source->contents[i]);
	names_free(&source->names);
	names_free(&source->sources);
}
