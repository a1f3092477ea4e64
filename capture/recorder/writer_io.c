#include "capture/recorder/writer_io.h"

#include <errno.h>
#include <sys/socket.h>

#include "capture/pcapng.h"
#include "core/amount.h"
#include "core/clock.h"
#include "core/process/message.h"

/* After a failed write, so that a sick disk is not strewn with empty segments. */
#define RETRY_INTERVAL SECOND

bool writer_tell(const struct writer *w, const struct recorder_message *message)
{
	return message_send(w->channel, message, sizeof(*message), -1) == 0;
}

bool writer_is_orphaned(const struct writer *w)
{
	return recvmsg(w->channel, &(struct msghdr){ 0 }, MSG_PEEK | MSG_DONTWAIT) == 0;
}

int writer_ask(const struct writer *w, const struct recorder_message *message, int *fd)
{
	int32_t error;

	w->shared->writer_asks = true;
	if (!writer_tell(w, message) ||
	    message_receive(w->channel, &error, sizeof(error), fd) != sizeof(error))
		error = EPIPE;
	w->shared->writer_heartbeat = clock_steady();
	w->shared->writer_asks = false;
	errno = error;
	return error ? -1 : 0;
}

int writer_ask_for_file(const struct writer *w, enum file_kind kind, uint32_t index)
{
	struct recorder_message request = { .type = MESSAGE_OPEN, .kind = kind, .index = index };
	int fd = -1;

	return writer_ask(w, &request, &fd) < 0 ? -1 : fd;
}

void writer_note_failure(struct writer *w)
{
	w->trouble = errno == ENOSPC || errno == EDQUOT ? DISCARD_DISK_FULL : DISCARD_WRITE_ERROR;
	w->retry_at = clock_steady() + RETRY_INTERVAL;
}

void writer_note_sync_failure(struct writer *w, enum file_kind kind, uint32_t index)
{
	const struct recorder_message message = {
		.type = MESSAGE_SYNC_FAILED, .kind = kind, .index = index, .error = errno
	};

	writer_note_failure(w);
	writer_tell(w, &message);
}

struct disk_room writer_disk_room(const struct writer *w, int fd)
{
	const struct shared_counters *shared = w->shared;
	const struct disk_use use = { shared->disk_written + shared->disk_otherwise,
				      shared->disk_pool };

	return disk_room_at(fd, &shared->limits.disk, use);
}

bool writer_has_room(struct writer *w, int fd, uint64_t len)
{
	if (clock_steady() < w->retry_at)
		return false;
	const struct disk_room room = writer_disk_room(w, fd);

	/* Room for one small write is no end of the trouble. */
	if (w->trouble != DISCARD_NONE && w->trouble != DISCARD_WRITE_ERROR && len < DISK_ROOM_MIN)
		len = DISK_ROOM_MIN;
	if (room.free <= len)
		w->trouble = DISCARD_DISK_FULL;
	else if (room.free - len < w->shared->limits.disk.min_free)
		w->trouble = DISCARD_LOW_SPACE;
	else if (room.in_share < len)
		w->trouble = DISCARD_DISK_SHARE;
	else
		w->trouble = DISCARD_NONE;
	return w->trouble == DISCARD_NONE;
}

bool writer_fills_spare(const struct writer *w, uint32_t index)
{
	return sink_is_open(&w->segments[index].sink) && w->segments[index].sink.allocated;
}

static void hand_over_segment(struct writer *w, uint32_t index)
{
	struct sink *sink = &w->segments[index].sink;
	struct recorder_message message = { .type = MESSAGE_CLOSED,
					    .kind = sink->allocated ? FILE_SPARE : FILE_SEGMENT,
					    .index = index };

	if (!sink_is_open(sink))
		return;
	segment_end_file(&w->segments[index], &message.file);
	syncer_close(&w->syncer, sink, &message);
}

void writer_close_segment(struct writer *w, uint32_t index)
{
	hand_over_segment(w, index);
	syncer_wait(&w->syncer, &w->shared->writer_heartbeat);
}

bool writer_next_segment(struct writer *w, uint32_t index)
{
	hand_over_segment(w, index);
	return writer_open_segment(w, index);
}

bool writer_open_segment(struct writer *w, uint32_t index)
{
	struct segment *segment = &w->segments[index];

	if (sink_is_open(&segment->sink))
		return true;
	if (clock_steady() < w->retry_at)
		return false;
	const int fd = writer_ask_for_file(w, FILE_SEGMENT, index);

	if (fd >= 0 && segment_open(segment, fd, &w->shared->nics[index], &w->shared->limits) == 0)
		return true;
	writer_note_failure(w);
	writer_close_segment(w, index);
	return false;
}

uint64_t writer_cap_of(const struct writer *w, uint64_t cap)
{
	const struct limits *limits = &w->shared->limits;

	return limits->rollover_size
		       ? cap + w->nic_count * limits->ring_size + ALL_CHUNKS_MAX * CHUNK_SIZE
		       : cap;
}

static size_t blocks_within(const uint8_t *data, size_t len, uint64_t room,
			    uint64_t frames[DIRECTIONS])
{
	frames[FROM_GUEST] = frames[TO_GUEST] = 0;
	return pcapng_whole_blocks(data, len < room ? len : (size_t)room, frames);
}

/* The length of the blocks that the NIC's segment takes next, which is then open; or 0. */
static size_t next_part(struct writer *w, uint32_t index, const uint8_t *data, size_t len,
			uint64_t frames[DIRECTIONS])
{
	const uint64_t segment_size = w->shared->limits.segment_size;
	const struct segment *segment = &w->segments[index];

	if (!writer_open_segment(w, index))
		return 0;
	const uint64_t room = amount_minus(segment_size, segment->plain_bytes);
	const bool is_last = len > room && (segment->sink.allocated || writer_is_orphaned(w));
	size_t part = blocks_within(data, len, is_last ? len : room, frames);

	if (!part && segment->plain_bytes) {
		if (!writer_next_segment(w, index))
			return 0;
		part = blocks_within(data, len, segment_size, frames);
	}
	if (!part) /* one frame that is larger than a whole segment */
		part = blocks_within(data, len, PCAPNG_FRAME_MAX + PCAPNG_PACKET_OVERHEAD, frames);
	return part;
}

/* Writes as much as the open segment takes, and returns how much: 0 if it cannot be written. */
static size_t write_some_packets(struct writer *w, const struct chunk *chunk, size_t from,
				 size_t to, bool admitted)
{
	const uint32_t index = chunk->index;
	const uint8_t *data = chunk->data + from;
	struct segment *segment = &w->segments[index];
	uint64_t frames[DIRECTIONS];
	const size_t part = next_part(w, index, data, to - from, frames);

	if (!part || (!admitted && !writer_has_room(w, segment->sink.fd, part)))
		return 0;
	if (chunk->urgent)
		segment_speed_up(segment);
	const uint64_t size_before = segment->sink.size;

	if (segment_append(segment, data, part, frames) < 0) {
		writer_note_failure(w);
		writer_close_segment(w, index);
		return 0;
	}
	earlier_answers_add(&w->answers[index], data, part);
	w->shared->packet_bytes += part;
	w->shared->disk_written += segment->sink.size - size_before;
	return part;
}

static void discard_packets(const struct writer *w, const struct chunk *chunk, size_t from,
			    size_t to, enum discard cause)
{
	uint64_t frames[DIRECTIONS];

	blocks_within(chunk->data + from, to - from, UINT64_MAX, frames);
	w->shared->nics[chunk->index].discarded[cause] += frames[FROM_GUEST] + frames[TO_GUEST];
}

size_t writer_write_admitted(struct writer *w, const struct chunk *chunk, size_t from)
{
	for (size_t part = 1; from < chunk->len && part; from += part)
		part = write_some_packets(w, chunk, from, chunk->len, true);
	return from;
}

size_t writer_write_or_discard(struct writer *w, const struct chunk *chunk)
{
	/* Once capped, smaller frames are refused too: the evidence ends at one clear point. */
	const uint64_t room =
		w->packets_capped ? 0
				  : amount_minus(writer_cap_of(w, w->shared->limits.max_packets),
						 w->shared->packet_bytes);
	uint64_t frames[DIRECTIONS];
	const size_t allowed = chunk->len <= room
				       ? chunk->len
				       : blocks_within(chunk->data, chunk->len, room, frames);
	size_t done = 0;

	for (size_t part = 1; done < allowed && part; done += part)
		part = write_some_packets(w, chunk, done, allowed, false);
	if (done < allowed && !sink_is_open(&w->segments[chunk->index].sink) &&
	    writer_is_orphaned(w))
		return done;
	discard_packets(w, chunk, done, allowed, w->trouble);
	discard_packets(w, chunk, allowed, chunk->len, DISCARD_CAP);
	w->packets_capped |= allowed < chunk->len;
	return chunk->len;
}
