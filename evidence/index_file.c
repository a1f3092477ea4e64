#include "evidence/index_file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>
#include <zstd.h>

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/key_rotation.h"

#define DATE_LEN strlen("date=2026-12-25/")
#define DRAFT ".draft"
#define FIRST_ROW_MAX 4096
#define ROTATIONS_MAX (32 * KIB)
#define SKIPPABLE_HEADER_SIZE 8

/* The end of the skippable frame. Before it are the key rotations, as JSON. */
struct trailer {
	uint8_t rotations_len[4]; /* the lowest byte first, as zstd has its numbers */
	char signer[DIGEST_HEX_LEN];
	uint8_t signature[KEY_SIGNATURE_SIZE];
};

struct index_name index_name_of(const struct item *item, const char *suffix)
{
	const char *id = item->run.text;
	struct index_name name;

	TEXT_PUT(name.text, "date=%.4s-%.2s-%.2s/%s_%s%s", id, id + 4, id + 6, item->name,
		 item_id(item).text, suffix);
	return name;
}

const char *index_name_parse(const char *name, struct item *item)
{
	struct index_name key;

	if (strlen(name) <= DATE_LEN || !TEXT_PUT(key.text, "%s", name + DATE_LEN) ||
	    !strchr(key.text, '_'))
		return NULL;
	*strrchr(key.text, '_') = '/';
	const char *suffix = item_parse_key(key.text, AREA_EVIDENCE, item);

	if (!suffix || !text_equal(index_name_of(item, suffix).text, name))
		return NULL;
	if (text_equal(suffix, INDEX_SUFFIX))
		return INDEX_SUFFIX;
	return text_equal(suffix, INDEX_MISSING_SUFFIX) ? INDEX_MISSING_SUFFIX : NULL;
}

char *index_path(const struct spool *spool, const struct item *item, const char *suffix)
{
	return text_format("%s/" SPOOL_INDEX "/%s", spool->path, index_name_of(item, suffix).text);
}

json_t *index_row(const json_t *manifest, const char *verdict, int64_t time, const char *kind,
		  const char *value)
{
	const char *guest = json_get_text(manifest, "name");

	return json_build("{ss++ ss ss ss so ss so}", "run", guest, "/",
			  json_get_text(manifest, "run"), "guest", guest, "host",
			  json_get_text(manifest, "host"), "verdict", verdict, "time",
			  json_time(time), "kind", kind, "value", json_text(value));
}

static void add_number(struct buffer *file, size_t number)
{
	const uint32_t stored = htole32((uint32_t)number);

	buffer_add(file, &stored, sizeof(stored));
}

static bool compress_some(ZSTD_CCtx *packer, ZSTD_inBuffer in, ZSTD_EndDirective how,
			  struct buffer *file)
{
	char block[64 * KIB];
	size_t left;

	do {
		ZSTD_outBuffer out = { block, sizeof(block), 0 };

		left = ZSTD_compressStream2(packer, &out, &in, how);
		buffer_add(file, block, out.pos);
	} while (left && !ZSTD_isError(left));
	return !left;
}

/* The first row gets a block of its own, so that it can be read from the file's first bytes. */
static int compress(const struct buffer *lines, struct buffer *file, struct err *e)
{
	const size_t first = strcspn(lines->data, "\n") + 1;
	ZSTD_CCtx *packer = mem_must(ZSTD_createCCtx());
	const bool done =
		!ZSTD_isError(ZSTD_CCtx_setPledgedSrcSize(packer, lines->len)) &&
		compress_some(packer, (ZSTD_inBuffer){ lines->data, first, 0 }, ZSTD_e_flush,
			      file) &&
		compress_some(packer, (ZSTD_inBuffer){ lines->data + first, lines->len - first, 0 },
			      ZSTD_e_end, file);

	ZSTD_freeCCtx(packer);
	return done ? 0 : err_set(e, 0, "zstd cannot pack its index");
}

static int add_signature(const struct spool *spool, struct buffer *file, struct err *e)
{
	scoped_key EVP_PKEY *key = spool_prepare(spool, e) < 0 ? NULL : key_load_host(spool, e);
	scoped_json json_t *rotations = key_rotations_to_carry(spool);
	scoped_free char *text = rotations ? json_line(rotations) : text_copy("");
	uint8_t signature[KEY_SIGNATURE_SIZE];

	if (!key)
		return -1;
	add_number(file, ZSTD_MAGIC_SKIPPABLE_START);
	add_number(file, strlen(text) + sizeof(struct trailer));
	buffer_text(file, text);
	add_number(file, strlen(text));
	buffer_text(file, key_fingerprint(key).hex);
	if (key_sign(key, file->data, file->len, signature, e) < 0)
		return -1;
	buffer_add(file, signature, sizeof(signature));
	return 0;
}

static int open_top(const struct spool *spool)
{
	scoped_free char *path = text_format("%s/" SPOOL_INDEX, spool->path);

	return spool_make_dir(spool, AT_FDCWD, path);
}

int index_lock(const struct spool *spool, struct err *e)
{
	scoped_fd int top = open_top(spool);

	if (top < 0 || TEMP_FAILURE_RETRY(flock(top, LOCK_EX)) < 0)
		return err_set(e, errno, "cannot write in %s/" SPOOL_INDEX, spool->path);
	return io_take(&top);
}

static int open_day(const struct spool *spool, int top, const char *path)
{
	scoped_free char *day = io_parent(path);

	return top < 0 ? -1 : spool_make_dir(spool, top, basename(day));
}

int index_write(const struct spool *spool, const struct item *item, const struct buffer *lines,
		struct err *e)
{
	scoped_free char *path = index_path(spool, item, INDEX_SUFFIX);
	scoped_free char *missing = index_path(spool, item, INDEX_MISSING_SUFFIX);
	scoped_buffer struct buffer file = { 0 };

	if (lines->len > INDEX_TEXT_MAX)
		return err_set(e, 0, "its index is over %s",
			       units_format_size(INDEX_TEXT_MAX).text);
	if (compress(lines, &file, e) < 0 || add_signature(spool, &file, e) < 0)
		return -1;
	scoped_fd int top = open_top(spool);
	scoped_fd int day = open_day(spool, top, path);
	scoped_fd int fd = day < 0 ? -1 : spool_make_file(spool, top, DRAFT, O_TRUNC);

	if (fd < 0 || io_write(fd, file.data, file.len) < 0 || fsync(fd) < 0 ||
	    renameat(top, DRAFT, day, basename(path)) < 0 || fsync(day) < 0 || fsync(top) < 0) {
		err_set(e, errno, "cannot write %s", path);
		unlinkat(top, DRAFT, 0);
		return -1;
	}
	unlink(missing);
	return 0;
}

int index_note_missing(const struct spool *spool, const struct item *item, struct err *e)
{
	scoped_free char *path = index_path(spool, item, INDEX_SUFFIX);
	scoped_free char *missing = index_path(spool, item, INDEX_MISSING_SUFFIX);

	if (access(path, F_OK) == 0)
		return 0;
	scoped_fd int top = open_top(spool);
	scoped_fd int day = open_day(spool, top, missing);
	scoped_fd int fd = day < 0 ? -1 : spool_make_file(spool, day, basename(missing), 0);

	return fd < 0 ? err_set(e, errno, "cannot write %s", missing) : 0;
}

enum index_trust index_check(const char *data, size_t len, struct keyring *ring,
			     struct index_signer *signer)
{
	struct trailer trailer;
	uint32_t rotations_len;

	*signer = (struct index_signer){ 0 };
	if (len < SKIPPABLE_HEADER_SIZE + sizeof(trailer))
		return INDEX_DAMAGED;
	const size_t before = len - sizeof(trailer);

	memcpy(&trailer, data + before, sizeof(trailer));
	memcpy(&rotations_len, trailer.rotations_len, sizeof(rotations_len));
	rotations_len = le32toh(rotations_len);
	TEXT_PUT(signer->fingerprint.hex, "%.*s", DIGEST_HEX_LEN, trailer.signer);
	if (!digest_is_hex(signer->fingerprint.hex) || rotations_len > before ||
	    rotations_len > ROTATIONS_MAX)
		return INDEX_DAMAGED;
	signer->rotations = data + before - rotations_len;
	signer->rotations_len = rotations_len;
	if (keyring_find(ring, signer->fingerprint.hex) < 0) {
		scoped_json json_t *rotations =
			json_loadb(signer->rotations, rotations_len, 0, NULL);

		keyring_follow(ring, rotations);
	}
	const int key = keyring_find(ring, signer->fingerprint.hex);

	if (key < 0)
		return INDEX_UNKNOWN_KEY;
	return key_signed(ring->keys[key], data, len - KEY_SIGNATURE_SIZE, trailer.signature,
			  KEY_SIGNATURE_SIZE)
		       ? INDEX_TRUSTED
		       : INDEX_DAMAGED;
}

char *index_unpack(const char *data, size_t len)
{
	const uint64_t size = ZSTD_getFrameContentSize(data, len);

	if (size > INDEX_TEXT_MAX)
		return NULL;
	char *text = mem_zeroed(size + 1, 1);

	if (ZSTD_decompress(text, size, data, len) == size && strlen(text) == size)
		return text;
	free(text);
	return NULL;
}

json_t *index_first_row(const struct spool *spool, const struct item *item)
{
	scoped_free char *path = index_path(spool, item, INDEX_SUFFIX);
	scoped_fd int fd = io_open_plain(AT_FDCWD, path);
	char packed[FIRST_ROW_MAX];
	char text[FIRST_ROW_MAX];
	const ssize_t got = fd < 0 ? -1 : io_read_at(fd, packed, sizeof(packed), 0);

	if (got <= 0)
		return NULL;
	ZSTD_DCtx *unpacker = mem_must(ZSTD_createDCtx());
	ZSTD_outBuffer out = { text, sizeof(text), 0 };
	const size_t result =
		ZSTD_decompressStream(unpacker, &out, &(ZSTD_inBuffer){ packed, (size_t)got, 0 });

	ZSTD_freeDCtx(unpacker);
	return ZSTD_isError(result) ? NULL
				    : json_loadb(text, out.pos, JSON_DISABLE_EOF_CHECK, NULL);
}
