#include "tests/unit/unit.h"

#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "capture/pcapng.h"
#include "capture/recorder/salvage.h"
#include "capture/recorder/segment.h"
#include "core/io.h"
#include "core/mem.h"

#define FLUSHES 3
#define FRAMES_PER_FLUSH ((size_t)200)
#define FRAME_SIZE 1400
#define FILE_MAX ((size_t)2 * 1024 * 1024)

static struct shared_counters shared = { .limits.snaplen = PCAPNG_FRAME_MAX };
static uint8_t plain[FILE_MAX];
static uint8_t expected[FILE_MAX];

static char *write_segment(bool compressible, size_t *len)
{
	static uint8_t blocks[SEGMENT_APPEND_MAX];
	scoped_fd int fd = io_memory_file("", 0);
	struct segment segment = { 0 };
	struct file_summary summary;
	uint8_t bytes[FRAME_SIZE] = { 0 };

	assert_int_equal(segment_open(&segment, dup(fd), &shared.nics[0], &shared.limits), 0);
	for (int flush = 0; flush < FLUSHES; flush++) {
		size_t used = 0;

		for (size_t i = 0; i < FRAMES_PER_FLUSH; i++) {
			assert_true(getrandom(bytes, compressible ? 64 : sizeof(bytes), 0) > 0);
			used += pcapng_packet(blocks + used,
					      &(struct frame){ bytes, FRAME_SIZE, FRAME_SIZE },
					      PCAPNG_FRAME_MAX);
		}
		assert_int_equal(
			segment_append(&segment, blocks, used, (uint64_t[]){ FRAMES_PER_FLUSH, 0 }),
			0);
	}
	segment_end_file(&segment, &summary);
	assert_int_equal(sink_close(&segment.sink, &summary.digest, &summary.bytes), 0);
	ZSTD_freeCCtx(segment.zstd);
	assert_int_equal(lseek(fd, 0, SEEK_SET), 0);
	char *file = io_slurp(fd, FILE_MAX, len);

	assert_string_equal(summary.digest.hex, digest_of(file, *len).hex);
	return file;
}

/* All that zstd itself can get out of a torn file. */
static size_t decodable(const char *file, size_t len)
{
	ZSTD_DCtx *zstd = ZSTD_createDCtx();
	ZSTD_outBuffer out = { expected, sizeof(expected), 0 };

	ZSTD_decompressStream(zstd, &out, &(ZSTD_inBuffer){ file, len, 0 });
	ZSTD_freeDCtx(zstd);
	return out.pos;
}

static uint64_t salvage_cut_at(const char *file, size_t cut, size_t zeros)
{
	scoped_fd int fd = io_memory_file(file, cut);
	uint64_t frames[DIRECTIONS] = { 0 };
	const size_t whole = pcapng_whole_blocks(expected, decodable(file, cut), frames);
	struct file_summary summary;
	size_t len;

	assert_int_equal(ftruncate(fd, (off_t)(cut + zeros)), 0);
	assert_int_equal(salvage_segment(fd, &summary), 0);
	scoped_free char *mended = io_slurp(fd, FILE_MAX, &len);

	assert_string_equal(summary.digest.hex, digest_of(mended, len).hex);
	assert_int_equal(summary.frames[FROM_GUEST], frames[FROM_GUEST]);
	if (len) {
		assert_int_equal(ZSTD_findFrameCompressedSize(mended, len), len);
		assert_int_equal(ZSTD_decompress(plain, sizeof(plain), mended, len), whole);
		assert_memory_equal(plain, expected, whole);
	}
	return summary.frames[FROM_GUEST];
}

static void salvage_everywhere(bool compressible)
{
	size_t len;
	scoped_free char *file = write_segment(compressible, &len);
	bool inside_a_flush = false;

	for (size_t cut = 0; cut < len; cut += cut < 150 || cut + 4000 > len ? 37 : len / 97)
		inside_a_flush |= salvage_cut_at(file, cut, 0) % FRAMES_PER_FLUSH != 0;
	assert_true(inside_a_flush);
	assert_int_equal(salvage_cut_at(file, len, 0), FLUSHES * FRAMES_PER_FLUSH);
	assert_int_equal(salvage_cut_at(file, len - SEGMENT_END_SIZE, 8192),
			 FLUSHES * FRAMES_PER_FLUSH);
}

TEST(every_whole_record_survives_any_cut)
{
	salvage_everywhere(true);
	salvage_everywhere(false);
}

TEST(rubbish_becomes_an_empty_file)
{
	scoped_fd int fd = io_memory_file("no zstd at all", 14);
	struct file_summary summary;

	assert_int_equal(salvage_segment(fd, &summary), 0);
	assert_int_equal(summary.bytes, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(every_whole_record_survives_any_cut),
					    cmocka_unit_test(rubbish_becomes_an_empty_file) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
