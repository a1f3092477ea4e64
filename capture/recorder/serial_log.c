#include "capture/recorder/serial_log.h"

#include <inttypes.h>

#include "core/clock.h"
#include "core/mem.h"
#include "core/text.h"

#define TIMING_LINE_MAX 48

static struct serial_piece piece_at(const struct chunk *chunk, size_t at)
{
	struct serial_piece piece;

	memcpy(&piece, chunk->data + at, sizeof(piece));
	return piece;
}

uint64_t serial_chunk_bytes(const struct chunk *chunk)
{
	uint64_t bytes = 0;

	for (size_t at = 0; at < chunk->len;) {
		const struct serial_piece piece = piece_at(chunk, at);

		bytes += piece.len;
		at += sizeof(piece) + piece.len;
	}
	return bytes;
}

int serial_log_append(struct serial_log *log, struct chunk *chunk, uint64_t room, uint64_t *written)
{
	scoped_free char *timing =
		mem_resize(NULL, chunk->len / sizeof(struct serial_piece) + 1, TIMING_LINE_MAX);
	size_t timing_len = 0;
	size_t packed = 0;

	for (size_t at = 0; at < chunk->len && packed < room;) {
		const struct serial_piece piece = piece_at(chunk, at);
		const size_t len = piece.len < room - packed ? piece.len : (size_t)(room - packed);

		text_put(timing + timing_len, TIMING_LINE_MAX,
			 "%" PRIu64 " %" PRId64 ".%09" PRId64 "\n", log->log.size + packed,
			 piece.time / SECOND, piece.time % SECOND);
		timing_len += strlen(timing + timing_len);
		memmove(chunk->data + packed, chunk->data + at + sizeof(piece), len);
		packed += len;
		at += sizeof(piece) + piece.len;
	}
	*written = 0;
	if (sink_append(&log->log, chunk->data, packed) < 0)
		return -1;
	*written = packed;
	return sink_append(&log->timing, timing, timing_len);
}
