#include "capture/recorder/writer.h"

#include <errno.h>

#include "capture/recorder/inline_limits.h"
#include "capture/recorder/inline_writer.h"
#include "core/amount.h"
#include "core/clock.h"

#define HEARTBEAT_INTERVAL (250 * MILLISECOND)
#define SYNC_INTERVAL SECOND

static bool is_rollover_due(const struct writer *w)
{
	const struct shared_counters *shared = w->shared;

	return shared->limits.rollover_size &&
	       (shared->packet_bytes + shared->serial_bytes >= shared->limits.rollover_size ||
		shared->serial_bytes >= shared->limits.max_serial);
}

static bool open_file(struct writer *w, struct sink *sink, enum file_kind kind, uint32_t index)
{
	if (sink_is_open(sink))
		return true;
	const int fd = writer_ask_for_file(w, kind, index);

	if (fd >= 0 && sink_open(sink, fd) == 0)
		return true;
	writer_note_failure(w);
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
	syncer_close(&w->syncer, sink, &message);
	syncer_wait(&w->syncer, &w->shared->writer_heartbeat);
}

/* Returns how many of the console's bytes are in its log. */
static uint64_t append_serial(struct writer *w, struct chunk *chunk, uint64_t allowed)
{
	struct serial_log *log = &w->logs[chunk->index];
	const uint64_t timing_before = log->timing.size;
	uint64_t written;

	if (serial_log_append(log, chunk, allowed, &written) < 0) {
		if (written)
			writer_note_sync_failure(w, FILE_SERIAL_TIMING, chunk->index);
		else
			writer_note_failure(w);
	}
	w->shared->disk_written += written + log->timing.size - timing_before;
	return written;
}

static void write_serial(struct writer *w, struct chunk *chunk)
{
	struct serial_log *log = &w->logs[chunk->index];
	struct serial_counters *port = &w->shared->ports[chunk->index];
	const uint64_t cap = writer_cap_of(w, w->shared->limits.max_serial);
	const uint64_t bytes = serial_chunk_bytes(chunk);
	/* A guest that drips single bytes makes the timing file the larger one. */
	const uint64_t room =
		log->timing.size >= cap ? 0 : amount_minus(cap, w->shared->serial_bytes);
	const uint64_t allowed = amount_min(bytes, room);
	uint64_t written = 0;

	if (allowed && open_serial(w, chunk->index) && writer_has_room(w, log->log.fd, allowed))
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
		writer_open_segment(w, i);
	for (uint32_t i = 0; i < w->port_count; i++)
		open_serial(w, i);
}

static void close_all(struct writer *w)
{
	for (uint32_t i = 0; i < w->nic_count; i++)
		writer_close_segment(w, i);
	for (uint32_t i = 0; i < w->port_count; i++) {
		close_file(w, &w->logs[i].log, FILE_SERIAL_LOG, i);
		close_file(w, &w->logs[i].timing, FILE_SERIAL_TIMING, i);
	}
}

static void sync_all(struct writer *w)
{
	for (uint32_t i = 0; i < w->nic_count; i++)
		syncer_sync(&w->syncer, &w->segments[i].sink, FILE_SEGMENT, i);
	for (uint32_t i = 0; i < w->port_count; i++) {
		syncer_sync(&w->syncer, &w->logs[i].log, FILE_SERIAL_LOG, i);
		syncer_sync(&w->syncer, &w->logs[i].timing, FILE_SERIAL_TIMING, i);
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
	if (!file.len || !sink_is_open(segment) || !writer_has_room(w, segment->fd, file.len) ||
	    !open_file(w, &sink, FILE_EARLIER, index))
		return;
	if (sink_append(&sink, file.data, file.len) < 0)
		writer_note_failure(w);
	w->shared->disk_written += sink.size;
	close_file(w, &sink, FILE_EARLIER, index);
}

static void publish_room(struct writer *w)
{
	inline_limits_set(w);
	w->shared->refusing = w->packets_capped || w->serial_capped ? DISCARD_CAP : w->trouble;
}

static void cut(struct writer *w)
{
	inline_writer_flush(w);
	close_all(w);
	const bool rolled =
		writer_ask(w, &(struct recorder_message){ .type = MESSAGE_CUT }, NULL) == 0;

	if (!rolled && errno != EAGAIN)
		return;
	w->packets_capped = w->serial_capped = w->rollover_asked = false;
	open_all(w);
	for (uint32_t i = 0; i < w->nic_count && rolled; i++)
		write_earlier_answers(w, i);
}

static bool has_all_files(const struct writer *w)
{
	bool all = true;

	for (uint32_t i = 0; i < w->nic_count; i++)
		all &= sink_is_open(&w->segments[i].sink);
	for (uint32_t i = 0; i < w->port_count; i++)
		all &= sink_is_open(&w->logs[i].log) && sink_is_open(&w->logs[i].timing);
	return all;
}

/* Too little room is no reason not to start. The network then stays closed. */
static void arm(struct writer *w)
{
	const struct recorder_message armed = { .type = MESSAGE_ARMED, .error = !has_all_files(w) };

	publish_room(w);
	writer_tell(w, &armed);
}

/* Returns whether to go on. */
static bool run_command(struct writer *w, const struct chunk *chunk)
{
	switch (chunk->command) {
	case COMMAND_ADD_NIC:
		w->nic_count = chunk->index + 1;
		inline_limits_open_spare(w, chunk->index);
		writer_open_segment(w, chunk->index);
		break;
	case COMMAND_ADD_PORT:
		w->port_count = chunk->index + 1;
		open_serial(w, chunk->index);
		break;
	case COMMAND_ARM:
		arm(w);
		break;
	case COMMAND_CUT:
		cut(w);
		break;
	case COMMAND_FINISH:
		/* The last chance for what a failure has left in a ring. */
		w->retry_at = 0;
		inline_writer_flush(w);
		close_all(w);
		writer_tell(w, &(struct recorder_message){ .type = MESSAGE_FINISHED });
		return false;
	default:
		break;
	}
	return true;
}

static void do_periodic_work(struct writer *w, bool idle, bool behind)
{
	const struct limits *limits = &w->shared->limits;
	const int64_t now = clock_steady();

	for (uint32_t i = 0; i < w->nic_count; i++) {
		const struct segment *segment = &w->segments[i];

		if (!segment->plain_bytes || now - segment->opened_steady < limits->segment_time ||
		    writer_is_orphaned(w) || segment->sink.allocated)
			continue;
		writer_next_segment(w, i);
	}
	errno = atomic_exchange(&w->syncer.error, 0);
	if (errno)
		writer_note_failure(w);
	/* Only with nothing waiting: under a flood, keeping frames comes first. */
	if (!behind && now - w->synced_at >= SYNC_INTERVAL && syncer_is_idle(&w->syncer))
		sync_all(w);
	/* A quiet guest must not hide that the disk has filled, nor that it has room again. */
	if (idle && w->nic_count && (w->trouble || sink_is_open(&w->segments[0].sink)) &&
	    writer_open_segment(w, 0))
		writer_has_room(w, w->segments[0].sink.fd, 0);
	if (!w->rollover_asked && is_rollover_due(w))
		w->rollover_asked =
			writer_tell(w, &(struct recorder_message){ .type = MESSAGE_ROLLOVER_DUE });
	publish_room(w);
	w->shared->writer_heartbeat = clock_steady();
}

/* Returns whether to go on. */
static bool handle(struct writer *w, struct chunk *chunk)
{
	if (chunk->kind == CHUNK_PACKETS)
		writer_write_or_discard(w, chunk);
	else if (chunk->kind == CHUNK_SERIAL)
		write_serial(w, chunk);
	else
		return run_command(w, chunk);
	return true;
}

void writer_run(struct writer *w)
{
	w->shared->writer_heartbeat = clock_steady();
	for (bool behind = false;;) {
		struct chunk *chunk =
			queue_take(w->queue, behind ? 0 : clock_steady() + HEARTBEAT_INTERVAL);
		const bool idle = !chunk;
		const bool urgent = chunk && chunk->urgent;
		const bool more = !chunk || handle(w, chunk);

		if (chunk)
			queue_give_back(w->queue, chunk);
		if (!more)
			return;
		behind = inline_writer_turn(w);
		do_periodic_work(w, idle && !behind, urgent || behind);
	}
}
