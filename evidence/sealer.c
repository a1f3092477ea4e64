#include "evidence/sealer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "core/buffer.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "evidence/key_rotation.h"
#include "evidence/layout.h"

static const struct {
	const char *name;
	off_t reserve;
} seal_files[] = {
	{ BUNDLE_MANIFEST, 192 * KIB },
	{ BUNDLE_SUMS, 64 * KIB },
	{ BUNDLE_SIGNATURE, KEY_SIGNATURE_SIZE },
};

static char *hidden_name(const char *name)
{
	return text_format(".%s.reserved", name);
}

int sealer_reserve(const struct sealer *s, size_t extra, struct err *e)
{
	for (size_t i = 0; i < ARRAY_LEN(seal_files); i++) {
		scoped_free char *name = hidden_name(seal_files[i].name);
		scoped_fd int fd = spool_make_file(s->spool, s->dir, name, 0);
		const off_t size = seal_files[i].reserve + (i == 0 ? (off_t)extra : 0);
		const int cause = fd < 0 ? errno : posix_fallocate(fd, 0, size);

		if (cause)
			return err_set(e, cause, "cannot set space aside in %s", s->path);
	}
	return 0;
}

bool sealer_owns(const char *path)
{
	for (size_t i = 0; i < ARRAY_LEN(seal_files); i++) {
		scoped_free char *hidden = hidden_name(seal_files[i].name);

		if (text_equal(path, seal_files[i].name) || text_equal(path, hidden))
			return true;
	}
	return false;
}

/* Writes over the reserved space, never freeing it first, since another writer could take it. */
static int publish(const struct sealer *s, const char *name, const void *data, size_t len,
		   struct err *e)
{
	scoped_free char *hidden = hidden_name(name);

	/* An interrupted seal has already used the reserve; take it back. */
	renameat2(s->dir, name, s->dir, hidden, RENAME_NOREPLACE);
	scoped_fd int fd = spool_make_file(s->spool, s->dir, hidden, s->for_bundle ? 0 : O_EXCL);

	if (fd < 0 || io_write(fd, data, len) < 0 || ftruncate(fd, (off_t)len) < 0 ||
	    fsync(fd) < 0 || renameat(s->dir, hidden, s->dir, name) < 0 || fsync(s->dir) < 0)
		return err_set(e, errno, "cannot write %s/%s", s->path, name);
	return 0;
}

static void list_file(const struct sealer *s, const char *path, struct digest digest, uint64_t size)
{
	json_put(s->files, path,
		 json_build("{ss so}", "sha256", digest.hex, "bytes", json_count(size)));
}

int sealer_add(const struct sealer *s, const char *path, int fd, struct err *e)
{
	struct digest digest;
	uint64_t size;

	if (fsync(fd) < 0 || digest_of_file(fd, &digest, &size) < 0)
		return err_set(e, errno, "cannot finish %s/%s", s->path, path);
	list_file(s, path, digest, size);
	return 0;
}

static void format_sums(const struct sealer *s, struct buffer *sums)
{
	scoped_names struct names paths = { 0 };

	json_each_member(s->files, path, entry)
		names_add(&paths, path);
	if (s->for_bundle)
		names_sort(&paths);
	for (size_t i = 0; i < paths.count; i++)
		buffer_format(sums, "%s  %s\n",
			      json_get_text(json_object_get(s->files, paths.items[i]), "sha256"),
			      paths.items[i]);
}

int sealer_finish(const struct sealer *s, json_t *manifest, EVP_PKEY *key, struct digest *hash,
		  struct err *e)
{
	json_t *rotations = key ? key_rotations_to_carry(s->spool) : NULL;

	if (rotations)
		json_put(manifest, KEY_ROTATIONS, rotations);
	scoped_free char *text = json_pretty(manifest);
	scoped_buffer struct buffer sums = { 0 };
	uint8_t signature[KEY_SIGNATURE_SIZE];

	list_file(s, BUNDLE_MANIFEST, digest_of(text, strlen(text)), strlen(text));
	format_sums(s, &sums);
	*hash = digest_of(sums.data, sums.len);
	if ((key && key_sign(key, sums.data, sums.len, signature, e) < 0) ||
	    publish(s, BUNDLE_MANIFEST, text, strlen(text), e) < 0 ||
	    publish(s, BUNDLE_SUMS, sums.data, sums.len, e) < 0)
		return -1;
	return key ? publish(s, BUNDLE_SIGNATURE, signature, sizeof(signature), e) : 0;
}
