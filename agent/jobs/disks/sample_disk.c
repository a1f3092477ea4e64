#include "agent/jobs/disks/sample_disk.h"

#include <errno.h>
#include <sys/stat.h>

#include "agent/jobs/disks/libarchive.h"
#include "core/amount.h"
#include "core/clock.h"
#include "core/mem.h"
#include "core/text.h"

#define PIECE_SIZE (256 * KIB)

int sample_open(struct sample *sample, int fd, const char *path, uint64_t limit, struct err *e)
{
	scoped_names struct names names = { 0 };
	struct stat st;

	*sample = (struct sample){ .fd = fd };
	if (fd < 0 || fstat(fd, &st) < 0)
		return err_set(e, errno, "cannot read %s", path);
	if (!S_ISREG(st.st_mode))
		return err_usage(e, "%s is not a plain file", path);
	if ((uint64_t)st.st_size > limit)
		return err_usage(e, "%s is over the sample_size of %s", path,
				 units_format_size(limit).text);
	if (digest_of_file(fd, &sample->sha256, &sample->size) < 0)
		return err_set(e, errno, "cannot read %s", path);
	TEXT_PUT(sample->name, "%s", name_for_file(basename(path), &names));
	return 0;
}

void sample_close(struct sample *sample)
{
	io_close(&sample->fd);
}

struct writer {
	const struct libarchive *lib;
	struct archive *tar;
};

static bool begin_file(const struct writer *w, const char *path, mode_t mode, uint64_t size)
{
	struct archive_entry *entry = mem_must(w->lib->entry_new());

	w->lib->entry_set_pathname(entry, path);
	w->lib->entry_set_mode(entry, AE_IFREG | mode);
	w->lib->entry_set_size(entry, (la_int64_t)size);
	const bool written = w->lib->write_header(w->tar, entry) == ARCHIVE_OK;

	w->lib->entry_free(entry);
	return written;
}

static bool add_bytes(const struct writer *w, const void *data, size_t len)
{
	return w->lib->write_data(w->tar, data, len) == (la_ssize_t)len;
}

static bool add_line(const struct writer *w, const char *path, const char *text)
{
	return begin_file(w, path, 0644, strlen(text) + 1) && add_bytes(w, text, strlen(text)) &&
	       add_bytes(w, "\n", 1);
}

/* A sample that has become shorter, or cannot be read, shows in the hash. */
static bool add_sample(const struct writer *w, const struct sample *sample, EVP_MD_CTX *hash)
{
	scoped_free char *path = text_format("sample/%s", sample->name);
	scoped_free char *piece = mem_resize(NULL, PIECE_SIZE, 1);
	bool good = begin_file(w, path, 0755, sample->size);

	for (uint64_t at = 0; good && at < sample->size; at += PIECE_SIZE) {
		const ssize_t len = io_read_at(sample->fd, piece,
					       amount_min(PIECE_SIZE, sample->size - at), at);

		if (len <= 0)
			break;
		digest_add(hash, piece, (size_t)len);
		good = add_bytes(w, piece, (size_t)len);
	}
	return good;
}

int sample_disk_write(int disk, const struct sample *sample, const struct job_profile *profile,
		      struct err *e)
{
	const struct libarchive *lib = libarchive_load(e);

	if (!lib)
		return -1;
	const struct writer w = { lib, mem_must(lib->write_new()) };
	scoped_free char *seconds =
		text_format("%u", (unsigned int)((profile->command_timeout + SECOND - 1) / SECOND));
	EVP_MD_CTX *hash = digest_begin();
	const bool written = lib->write_set_format_ustar(w.tar) == ARCHIVE_OK &&
			     lib->write_open_fd(w.tar, disk) == ARCHIVE_OK &&
			     add_line(&w, "command", profile->command) &&
			     add_line(&w, "seconds", seconds) && add_sample(&w, sample, hash) &&
			     lib->write_close(w.tar) == ARCHIVE_OK;
	const bool is_same = text_equal(digest_end(hash).hex, sample->sha256.hex);

	if (!written)
		err_set(e, errno, "cannot write the sample's disk");
	else if (!is_same)
		err_set(e, 0, "the sample changed while it was being copied");
	lib->free(w.tar);
	return written && is_same ? 0 : -1;
}
