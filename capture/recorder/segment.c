#include "capture/recorder/segment.h"

#include <errno.h>
#include <string.h>

#include "capture/pcapng.h"
#include "core/clock.h"
#include "core/mem.h"

#define COMPRESSION_LEVEL (-3)
/* After so much that shrank by less than a tenth, as encrypted traffic does, it is not tried. */
#define INCOMPRESSIBLE_BYTES_MAX ((uint64_t)2 * 1024 * 1024)

/* A raw zstd block of no bytes that is marked as the last. */
const uint8_t segment_end[SEGMENT_END_SIZE] = { 1, 0, 0 };

void segment_raw_header(uint8_t header[SEGMENT_BLOCK_HEADER_SIZE], size_t size)
{
	for (size_t i = 0; i < SEGMENT_BLOCK_HEADER_SIZE; i++)
		header[i] = (uint8_t)(size << 3 >> 8 * i);
}

static void store(ZSTD_outBuffer *out, const uint8_t *data, size_t len)
{
	for (size_t done = 0, size; done < len; done += size) {
		uint8_t *block = (uint8_t *)out->dst + out->pos;

		size = len - done < SEGMENT_BLOCK_MAX ? len - done : SEGMENT_BLOCK_MAX;
		segment_raw_header(block, size);
		memcpy(block + SEGMENT_BLOCK_HEADER_SIZE, data + done, size);
		out->pos += SEGMENT_BLOCK_HEADER_SIZE + size;
	}
}

static bool pack(struct segment *segment, ZSTD_outBuffer *out, const uint8_t *data, size_t len)
{
	ZSTD_inBuffer in = { data, len, 0 };

	if (segment->raw) {
		store(out, data, len);
		return true;
	}
	if (ZSTD_compressStream2(segment->zstd, out, &in, ZSTD_e_flush) != 0 || in.pos != len)
		return false;
	segment->incompressible_bytes =
		out->pos > len - len / 10 ? segment->incompressible_bytes + len : 0;
	segment->raw = segment->incompressible_bytes >= INCOMPRESSIBLE_BYTES_MAX;
	return true;
}

void segment_speed_up(struct segment *segment)
{
	segment->raw = segment->sink.hurried = true;
}

static int write_compressed(struct segment *segment, const uint8_t *data, size_t len)
{
	/* Only the writer thread comes here. */
	static uint8_t packed[ZSTD_COMPRESSBOUND(SEGMENT_APPEND_MAX) + 1024];
	ZSTD_outBuffer out = { packed, sizeof(packed), 0 };

	errno = EIO;
	segment->broken = segment->broken || !pack(segment, &out, data, len) ||
			  sink_append(&segment->sink, packed, out.pos) < 0;
	return segment->broken ? -1 : 0;
}

static int begin(struct segment *segment, struct nic_counters *nic, const struct limits *limits)
{
	uint8_t header[PCAPNG_META_MAX];

	*segment = (struct segment){
		.sink = segment->sink,
		.zstd = segment->zstd ? segment->zstd : mem_must(ZSTD_createCCtx()),
		.nic = nic,
		.opened_steady = clock_steady(),
		.opened_wall = clock_wall(),
		.drops_before = segment->drops_before,
		.discarded_before = segment->discarded_before,
	};
	ZSTD_CCtx_reset(segment->zstd, ZSTD_reset_session_only);
	ZSTD_CCtx_setParameter(segment->zstd, ZSTD_c_compressionLevel, COMPRESSION_LEVEL);
	segment->sink.trailer = segment_end;
	segment->sink.trailer_len = sizeof(segment_end);
	return write_compressed(segment, header, pcapng_header(header, &nic->spec, limits));
}

int segment_open(struct segment *segment, int fd, struct nic_counters *nic,
		 const struct limits *limits)
{
	return sink_open(&segment->sink, fd) < 0 ? -1 : begin(segment, nic, limits);
}

int segment_open_allocated(struct segment *segment, int fd, struct nic_counters *nic,
			   const struct limits *limits)
{
	sink_open_allocated(&segment->sink, fd);
	return begin(segment, nic, limits);
}

int segment_append(struct segment *segment, const uint8_t *blocks, size_t len,
		   const uint64_t frames[DIRECTIONS])
{
	if (write_compressed(segment, blocks, len) < 0)
		return -1;
	segment->plain_bytes += len;
	for (size_t d = 0; d < DIRECTIONS; d++) {
		segment->frames[d] += frames[d];
		segment->nic->in_open_segment[d] += frames[d];
	}
	return 0;
}

static void write_statistics(struct segment *segment)
{
	const uint64_t drops = segment->nic->ring_drops;
	uint64_t discarded = 0;
	uint8_t block[PCAPNG_META_MAX];

	for (size_t cause = 0; cause < DISCARDS; cause++)
		discarded += segment->nic->discarded[cause];
	const struct segment_statistics statistics = {
		.from = segment->opened_wall,
		.until = clock_wall(),
		.written = segment->frames[FROM_GUEST] + segment->frames[TO_GUEST],
		.ring_drops = drops - segment->drops_before,
		.discarded = discarded - segment->discarded_before,
	};

	/* On a full disk the block is left out; the manifest has the totals. */
	if (write_compressed(segment, block, pcapng_statistics(block, &statistics)) == 0) {
		segment->drops_before = drops;
		segment->discarded_before = discarded;
	}
}

void segment_end_file(struct segment *segment, struct file_summary *summary)
{
	write_statistics(segment);
	memcpy(summary->frames, segment->frames, sizeof(summary->frames));
}
