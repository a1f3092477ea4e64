#include "capture/recorder/serial_reader.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/process/message.h"

#define READ_SIZE ((size_t)64 * 1024)
/* Bytes this close in time share a line of the timing file; QEMU delivers about two a read. */
#define PIECE_TIME (10 * MILLISECOND)
/* Reads in one go, so that an endless writer cannot keep the rings waiting or a run from ending. */
#define READS_PER_POLL 16
#define READS_PER_FLUSH 8192

static void tell(const struct serial_reader *reader, enum message_type type, int error)
{
	const struct recorder_message message = { .type = type,
						  .index = reader->index,
						  .generation = reader->generation,
						  .error = error };

	if (message_send(reader->messages, &message, sizeof(message), -1) < 0)
		return; /* The supervisor is gone, which the main loop sees next. */
}

static bool have_chunk(struct serial_reader *reader)
{
	if (!reader->chunk)
		reader->chunk = queue_borrow(reader->queue, CHUNK_SERIAL, reader->index);
	return reader->chunk != NULL;
}

static void append(struct serial_reader *reader, const uint8_t *bytes, size_t len)
{
	struct chunk *chunk = reader->chunk;
	const int64_t now = clock_wall();
	struct serial_piece piece = { 0 };

	if (chunk->len)
		memcpy(&piece, chunk->data + reader->piece_at, sizeof(piece));
	if (now - piece.time >= PIECE_TIME || now < piece.time) {
		piece = (struct serial_piece){ .time = now };
		reader->piece_at = chunk->len;
		chunk->len += sizeof(piece);
	}
	piece.len += len;
	memcpy(chunk->data + reader->piece_at, &piece, sizeof(piece));
	memcpy(chunk->data + chunk->len, bytes, len);
	chunk->len += len;
	if (chunk->len + sizeof(piece) + READ_SIZE > CHUNK_SIZE)
		queue_submit(reader->queue, &reader->chunk);
}

static void take(struct serial_reader *reader, const uint8_t *bytes, size_t len)
{
	reader->port->taken += len;
	view_feed(&reader->view, bytes, len);
	if (have_chunk(reader))
		append(reader, bytes, len);
	else
		reader->port->discarded[DISCARD_BACKLOG] += len;
}

/* Returns whether there may be more. */
static bool read_stream(struct serial_reader *reader)
{
	uint8_t bytes[READ_SIZE];

	if (reader->stream < 0)
		return false;
	const ssize_t got = read(reader->stream, bytes, sizeof(bytes));

	if (got > 0) {
		take(reader, bytes, (size_t)got);
	} else if (got == 0 || (errno != EAGAIN && errno != EINTR)) {
		tell(reader, MESSAGE_SOURCE_CLOSED, got ? errno : 0);
		loop_drop(reader->loop, &reader->stream);
	}
	return got > 0;
}

static void on_readable(void *context)
{
	read_stream(context);
}

/* A file can wait for the disk to catch up, unless this is its last chance. */
static bool read_file(struct serial_reader *reader, struct follower *file, bool last_chance)
{
	uint8_t bytes[READ_SIZE];

	for (int i = 0; file->fd >= 0 && i < (last_chance ? READS_PER_FLUSH : READS_PER_POLL);
	     i++) {
		bool cut = false;

		if (!last_chance && i && !have_chunk(reader))
			break;
		const ssize_t got = follower_read(file, bytes, sizeof(bytes), &cut);

		if (cut || got < 0)
			tell(reader, MESSAGE_SOURCE_CUT, got < 0 ? errno : 0);
		if (got <= 0)
			return false;
		take(reader, bytes, (size_t)got);
	}
	return file->fd >= 0;
}

static void read_files(struct serial_reader *reader, bool last_chance)
{
	struct stat st;
	const bool writer_moved =
		reader->rotated.fd >= 0 && fstat(reader->file.fd, &st) == 0 && st.st_size > 0;

	if (read_file(reader, &reader->rotated, last_chance))
		return;
	if (writer_moved)
		io_close(&reader->rotated.fd);
	if (reader->rotated.fd < 0)
		read_file(reader, &reader->file, last_chance);
}

void serial_reader_init(struct serial_reader *reader, struct shared_counters *shared,
			uint32_t index, const struct loop *loop, struct queue *queue, int messages)
{
	reader->port = &shared->ports[index];
	reader->index = index;
	reader->loop = loop;
	reader->queue = queue;
	reader->messages = messages;
	reader->watch = (struct watch){ on_readable, reader };
	reader->stream = reader->file.fd = reader->rotated.fd = -1;
}

void serial_reader_flush(struct serial_reader *reader)
{
	for (int i = 0; i < READS_PER_FLUSH && read_stream(reader); i++)
		continue;
	read_files(reader, true);
}

int serial_reader_switch(struct serial_reader *reader, const struct recorder_command *command,
			 int fd, struct err *e)
{
	serial_reader_flush(reader);
	loop_drop(reader->loop, &reader->stream);
	reader->kind = command->source;
	reader->generation = command->generation;
	if (command->source == SOURCE_FILE) {
		/* A writer that never came to the last file may still be at the one before. */
		if (reader->rotated.fd >= 0)
			io_close(&reader->file.fd);
		else
			reader->rotated = reader->file;
		follower_start(&reader->file, fd);
		return 0;
	}
	io_close(&reader->file.fd);
	io_close(&reader->rotated.fd);
	reader->stream = fd;
	return loop_add(reader->loop, fd, &reader->watch, e);
}

bool serial_reader_poll(struct serial_reader *reader)
{
	if (reader->kind == SOURCE_FILE)
		read_files(reader, false);
	return reader->kind == SOURCE_FILE;
}
