#include "capture/recorder/writer.h"

#include <errno.h>
#include <sys/socket.h>

#include "capture/pcapng.h"
#include "core/clock.h"
#include "core/process/message.h"

#define HEARTBEAT_INTERVAL (250 * MILLISECOND)
#define SYNC_INTERVAL SECOND
/* After a failed write, so that a sick disk is not strewn with empty segments. */
#define RETRY_INTERVAL SECOND

/* With the supervisor gone nobody hears; the files are then left for salvage. */
static bool tell(const struct writer *w, const struct recorder_message *message)
{
	return message_send(w->channel, message, sizeof(*message), -1) == 0;
}

/*
 * Without the supervisor no further file can be had. The writer looks for itself, since the other
 * thread may hand over what is in the rings before it has seen that.
 */
static bool is_orphaned(const struct writer *w)
{
	return recvmsg(w->channel, &(struct msghdr){ 0 }, MSG_PEEK | MSG_DONTWAIT) == 0;
}

static int ask(const struct writer *w, const struct recorder_message *message, int *fd)
{
	int32_t error;

	if (!tell(w, message) ||
	    message_receive(w->channel, &error, sizeof(error), fd) != sizeof(error))
		error = EPIPE;
	errno = error;
	return error ? -1 : 0;
}

static int ask_for_file(const struct writer *w, enum file_kind kind, uint32_t index)
{
	struct recorder_message request = { .type = MESSAGE_OPEN, .kind = kind, .index = index };
	int fd = -1;

	return ask(w, &request, &fd) < 0 ? -1 : fd;
}

static void note_failure(struct writer *w)
{
	w->trouble = errno == ENOSPC || errno == EDQUOT ? DISCARD_DISK_FULL : DISCARD_WRITE_ERROR;
	w->retry_at = clock_steady() + RETRY_INTERVAL;
}

static void note_sync_failure(struct writer *w, enum file_kind kind, uint32_t index)
{
	const struct recorder_message message = {
		.type = MESSAGE_SYNC_FAILED, .kind = kind, .index = index, .error = errno
	};

	note_failure(w);
	tell(w, &message);
}

/* Whether len more bytes may go to the disk that holds fd. Sets trouble either way. */
static bool has_room(struct writer *w, int fd, uint64_t len)
{
	const struct shared_counters *shared = w->shared;

	if (clock_steady() < w->retry_at)
		return false;
	const struct disk_use use = { shared->disk_written + shared->disk_otherwise,
				      shared->disk_pool };
	const struct disk_room room = disk_room_at(fd, &shared->limits.disk, use);

	/* Room for one small write is no end of the trouble. */
	if (w->trouble != DISCARD_NONE && w->trouble != DISCARD_WRITE_ERROR && len < DISK_ROOM_MIN)
		len = DISK_ROOM_MIN;
	if (room.free <= len)
		w->trouble = DISCARD_DISK_FULL;
	else if (room.free - len < shared->limits.disk.min_free)
		w->trouble = DISCARD_LOW_SPACE;
	else if (room.in_share < len)
		w->trouble = DISCARD_DISK_SHARE;
	else
		w->trouble = DISCARD_NONE;
	return w->trouble == DISCARD_NONE;
}

static void close_segment(struct writer *w, uint32_t index)
{
	struct recorder_message message = { .type = MESSAGE_CLOSED,
					    .kind = FILE_SEGMENT,
					    .index = index };

	if (!sink_is_open(&w->segments[index].sink))
		return;
	if (segment_close(&w->segments[index], &message.file) < 0)
		note_sync_failure(w, FILE_SEGMENT, index);
	for (size_t d = 0; d < DIRECTIONS; d++)
		w->shared->nics[index].in_open_segment[d] = 0;
	tell(w, &message);
}

static bool open_segment(struct writer *w, uint32_t index)
{
	struct segment *segment = &w->segments[index];

	if (sink_is_open(&segment->sink))
		return true;
	if (clock_steady() < w->retry_at)
		return false;
	const int fd = ask_for_file(w, FILE_SEGMENT, index);

	if (fd >= 0 && segment_open(segment, fd, &w->shared->nics[index], &w->shared->limits) == 0)
		return true;
	note_failure(w);
	close_segment(w, index);
	return false;
}

static uint64_t left_of(uint64_t limit, uint64_t used)
{
	return used < limit ? limit - used : 0;
}

/* A rollover by size comes before a cap, but all that is on its way still goes to this bundle. */
static uint64_t cap_of(const struct writer *w, uint64_t cap)
{
	const struct limits *limits = &w->shared->limits;

	return limits->rollover_size
		       ? cap + w->nic_count * limits->ring_size + ALL_CHUNKS_MAX * CHUNK_SIZE
		       : cap;
}

static bool is_rollover_due(const struct writer *w)
{
	const struct shared_counters *shared = w->shared;

	return shared->limits.rollover_size &&
	       (shared->packet_bytes + shared->serial_bytes >= shared->limits.rollover_size ||
		shared->serial_bytes >= shared->limits.max_serial);
}

static size_t blocks_within(const uint8_t *data, size_t len, uint64_t room,
			    uint64_t frames[DIRECTIONS])
{
	frames[FROM_GUEST] = frames[TO_GUEST] = 0;
	return pcapng_whole_blocks(data, len < room ? len : (size_t)room, frames);
}

/* Writes as much as the open segment takes, and returns how much: 0 if it must be discarded. */
static size_t write_some_packets(struct writer *w, const struct chunk *chunk, size_t from,
				 size_t to)
{
	const uint32_t index = chunk->index;
	const uint8_t *data = chunk->data + from;
	const size_t len = to - from;
	const struct limits *limits = &w->shared->limits;
	struct segment *segment = &w->segments[index];
	uint64_t frames[DIRECTIONS];

	if (!open_segment(w, index))
		return 0;
	const uint64_t room = left_of(limits->segment_size, segment->plain_bytes);
	size_t part = blocks_within(data, len, len > room && is_orphaned(w) ? len : room, frames);

	if (!part && segment->plain_bytes) {
		close_segment(w, index);
		if (!open_segment(w, index))
			return 0;
		part = blocks_within(data, len, limits->segment_size, frames);
	}
	if (!part) /* one frame that is larger than a whole segment */
		part = blocks_within(data, len, PCAPNG_FRAME_MAX + PCAPNG_PACKET_OVERHEAD, frames);
	if (!has_room(w, segment->sink.fd, part))
		return 0;
	if (chunk->urgent)
		segment_speed_up(segment);
	const uint64_t size_before = segment->sink.size;

	if (segment_append(segment, data, part, frames) < 0) {
		note_failure(w);
		close_segment(w, index);
		return 0;
	}
	if (limits->rolls_over)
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

static void write_packets(struct writer *w, const struct chunk *chunk)
{
	/* Once capped, smaller frames are refused too: the evidence ends at one clear point. */
	const uint64_t room = w->packets_capped ? 0
						: left_of(cap_of(w, w->shared->limits.max_packets),
							  w->shared->packet_bytes);
	uint64_t frames[DIRECTIONS];
	const size_t allowed = chunk->len <= room
				       ? chunk->len
				       : blocks_within(chunk->data, chunk->len, room, frames);
	size_t done = 0;

	for (size_t part = 1; done < allowed && part; done += part)
		part = write_some_packets(w, chunk, done, allowed);
	discard_packets(w, chunk, done, allowed, w->trouble);
	discard_packets(w, chunk, allowed, chunk->len, DISCARD_CAP);
	w->packets_capped |= allowed < chunk->len;
}

static bool open_file(struct writer *w, struct sink *sink, enum file_kind kind, uint32_t index)
{
	if (sink_is_open(sink))
		return true;
	const int fd = ask_for_file(w, kind, index);

	if (fd >= 0 && sink_open(sink, fd) == 0)
		return true;
	note_failure(w);
	return false;
}

static bool open_serial(struct writer *w, uint32_t index)
{
	return open_file(w, &w->logs[index].log, FILE_SERIAL_LOG, index) &&
	       open_file(w, &w->logs[index].timing, FILE_SERIAL_TIMING, index);
}

static void close_file(struct writer *w, struct sink *sink, enum file_kind kind, uint32_t index)
{
	struct recorder_message message = { .type = MESSAGE_CLOSED, .kind = kind, .index = index };

	if (!sink_is_open(sink))
		return;
	if (sink_close(sink, &message.file.digest, &message.file.bytes) < 0)
		note_sync_failure(w, kind, index);
	tell(w, &message);
}

/* Returns how many of the console's bytes are in its log. */
static uint64_t append_serial(struct writer *w, struct chunk *chunk, uint64_t allowed)
{
	struct serial_log *log = &w->logs[chunk->index];
	const uint64_t timing_before = log->timing.size;
	uint64_t written;

	if (serial_log_append(log, chunk, allowed, &written) < 0) {
		if (written)
			note_sync_failure(w, FILE_SERIAL_TIMING, chunk->index);
		else
			note_failure(w);
	}
	w->shared->disk_written += written + log->timing.size - timing_before;
	return written;
}

static void write_serial(struct writer *w, struct chunk *chunk)
{
	struct serial_log *log = &w->logs[chunk->index];
	struct serial_counters *port = &w->shared->ports[chunk->index];
	const uint64_t cap = cap_of(w, w->shared->limits.max_serial);
	const uint64_t bytes = serial_chunk_bytes(chunk);
	/* A guest that drips single bytes makes the timing file the larger one. */
	const uint64_t room = log->timing.size >= cap ? 0 : left_of(cap, w->shared->serial_bytes);
	const uint64_t allowed = bytes < room ? bytes : room;
	uint64_t written = 0;

	if (allowed && open_serial(w, chunk->index) && has_room(w, log->log.fd, allowed))
		written = append_serial(w, chunk, allowed);
	w->shared->serial_bytes += written;
	port->discarded[w->trouble] += allowed - written;
	port->discarded[DISCARD_CAP] += bytes - allowed;
	w->serial_capped |= allowed < bytes;
}

/* Every stream gets its files at once, so that a quiet guest has a capture that opens. */
static void open_all(struct writer *w)
{
	for (uint32_t i = 0; i < w->nic_count; i++)
		open_segment(w, i);
	for (uint32_t i = 0; i < w->port_count; i++)
		open_serial(w, i);
}

static void close_all(struct writer *w)
{
	for (uint32_t i = 0; i < w->nic_count; i++)
		close_segment(w, i);
	for (uint32_t i = 0; i < w->port_count; i++) {
		close_file(w, &w->logs[i].log, FILE_SERIAL_LOG, i);
		close_file(w, &w->logs[i].timing, FILE_SERIAL_TIMING, i);
	}
}

static void sync_file(struct writer *w, struct sink *sink, enum file_kind kind, uint32_t index)
{
	if (sink_is_open(sink) && sink_sync(sink) < 0)
		note_sync_failure(w, kind, index);
}

static void sync_all(struct writer *w)
{
	for (uint32_t i = 0; i < w->nic_count; i++)
		sync_file(w, &w->segments[i].sink, FILE_SEGMENT, i);
	for (uint32_t i = 0; i < w->port_count; i++) {
		sync_file(w, &w->logs[i].log, FILE_SERIAL_LOG, i);
		sync_file(w, &w->logs[i].timing, FILE_SERIAL_TIMING, i);
	}
	w->synced_at = clock_steady();
}

/* They are in an earlier bundle too, so to do without them for lack of room is no gap. */
static void write_earlier_answers(struct writer *w, uint32_t index)
{
	const struct sink *segment = &w->segments[index].sink;
	scoped_buffer struct buffer file = { 0 };
	struct sink sink = { 0 };

	earlier_answers_file(&w->answers[index], &w->shared->nics[index].spec, &w->shared->limits,
			     &file);
	if (!file.len || !sink_is_open(segment) || !has_room(w, segment->fd, file.len) ||
	    !open_file(w, &sink, FILE_EARLIER, index))
		return;
	if (sink_append(&sink, file.data, file.len) < 0)
		note_failure(w);
	w->shared->disk_written += sink.size;
	close_file(w, &sink, FILE_EARLIER, index);
}

static void cut(struct writer *w)
{
	close_all(w);
	const bool rolled = ask(w, &(struct recorder_message){ .type = MESSAGE_CUT }, NULL) == 0;

	if (!rolled && errno != EAGAIN)
		return;
	w->packets_capped = w->serial_capped = w->rollover_asked = false;
	open_all(w);
	for (uint32_t i = 0; i < w->nic_count && rolled; i++)
		write_earlier_answers(w, i);
}

/* Returns whether to go on. */
static bool run_command(struct writer *w, const struct chunk *chunk)
{
	switch (chunk->command) {
	case COMMAND_ADD_NIC:
		w->nic_count = chunk->index + 1;
		open_segment(w, chunk->index);
		break;
	case COMMAND_ADD_PORT:
		w->port_count = chunk->index + 1;
		open_serial(w, chunk->index);
		break;
	case COMMAND_ARM:
		tell(w, &(struct recorder_message){ .type = MESSAGE_ARMED,
						    .error = (int32_t)w->trouble });
		break;
	case COMMAND_CUT:
		cut(w);
		break;
	case COMMAND_FINISH:
		close_all(w);
		tell(w, &(struct recorder_message){ .type = MESSAGE_FINISHED });
		return false;
	default:
		break;
	}
	return true;
}

static void do_periodic_work(struct writer *w, bool idle)
{
	const struct limits *limits = &w->shared->limits;
	const int64_t now = clock_steady();

	for (uint32_t i = 0; i < w->nic_count; i++) {
		const struct segment *segment = &w->segments[i];

		if (!segment->plain_bytes || now - segment->opened_steady < limits->segment_time ||
		    is_orphaned(w))
			continue;
		close_segment(w, i);
		open_segment(w, i);
	}
	/* A quiet guest must not hide that the disk has filled, nor that it has room again. */
	if (idle && w->nic_count && (w->trouble || sink_is_open(&w->segments[0].sink)) &&
	    open_segment(w, 0))
		has_room(w, w->segments[0].sink.fd, 0);
	if (!w->rollover_asked && is_rollover_due(w))
		w->rollover_asked =
			tell(w, &(struct recorder_message){ .type = MESSAGE_ROLLOVER_DUE });
	w->shared->refusing = w->packets_capped || w->serial_capped ? DISCARD_CAP : w->trouble;
	w->shared->writer_heartbeat = now;
}

void writer_run(struct writer *w)
{
	w->shared->writer_heartbeat = clock_steady();
	for (bool more = true; more;) {
		struct chunk *chunk = queue_take(w->queue, 0);

		/* Only with nothing waiting: under a flood, keeping frames comes first. */
		if (!chunk && clock_steady() - w->synced_at >= SYNC_INTERVAL) {
			sync_all(w);
			w->shared->writer_heartbeat = clock_steady();
		}
		if (!chunk)
			chunk = queue_take(w->queue, clock_steady() + HEARTBEAT_INTERVAL);
		if (chunk && chunk->kind == CHUNK_PACKETS)
			write_packets(w, chunk);
		else if (chunk && chunk->kind == CHUNK_SERIAL)
			write_serial(w, chunk);
		else if (chunk)
			more = run_command(w, chunk);
		if (more)
			do_periodic_work(w, !chunk);
		if (chunk)
			queue_give_back(w->queue, chunk);
	}
}
