#include "agent/supervisor/recorder_messages.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "capture/host/nic_accounting.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/layout.h"

void recording_answer(struct recording *r, int32_t error, int fd)
{
	child_send(&r->recorder, CHANNEL_FILES, &error, sizeof(error), fd);
}

static char *segment_path(const struct recording *r, uint32_t nic, uint32_t past_oldest)
{
	return segments_path(nic_segment_stem(&r->inputs->nics[nic].spec).text,
			     r->segments[nic].number + past_oldest);
}

char *recording_path(const struct recording *r, enum file_kind kind, uint32_t index)
{
	if (kind == FILE_SEGMENT)
		return segment_path(r, index, 0);
	if (kind == FILE_SPARE)
		return segments_spare_path(nic_segment_stem(&r->inputs->nics[index].spec).text);
	if (kind == FILE_EARLIER)
		return text_format(BUNDLE_EARLIER_FORMAT,
				   nic_segment_stem(&r->inputs->nics[index].spec).text);
	return serial_port_file(index, kind == FILE_SERIAL_LOG ? "log" : "timing");
}

static void open_file(struct recording *r, const struct recorder_message *message)
{
	struct bundle *bundle = r->inputs->bundle;
	scoped_free char *path =
		message->kind == FILE_SEGMENT
			? segment_path(r, message->index, r->segments[message->index].count)
			: recording_path(r, message->kind, message->index);
	scoped_fd int fd =
		bundle_open_file(bundle, path, message->kind == FILE_SEGMENT ? O_EXCL : 0);

	if (fd < 0 || (message->kind == FILE_SERIAL_TIMING && io_trim_to_line(fd) < 0)) {
		const int cause = errno;

		err_set(&r->failure, cause, "cannot create %s/%s", bundle->path, path);
		recording_answer(r, cause, -1);
		return;
	}
	if (message->kind == FILE_SEGMENT)
		r->segments[message->index].count++;
	json_object_del(bundle->files, path);
	recording_answer(r, 0, fd);
}

void recording_finish_segment(struct recording *r, uint32_t index,
			      const struct file_summary *summary)
{
	scoped_free char *path = recording_path(r, FILE_SEGMENT, index);
	struct open_segments *segments = &r->segments[index];
	const bool kept = segments_finish(r->inputs->bundle, path, summary);

	/* The number of an empty one is used again, unless a later one is out already. */
	segments->count--;
	segments->number += kept || segments->count;
	nic_count_segment(&r->inputs->nics[index], summary);
}

void recording_take_spare(struct recording *r, uint32_t index)
{
	struct nic *nic = &r->inputs->nics[index];

	nic->shared->spare_in_use = false;
	r->segments[index].count = 1;
	if (segments_take_spare(r->inputs->bundle, nic_segment_stem(&nic->spec).text,
				r->segments[index].number) == 0)
		return;
	log_line("cannot make a segment of the spare file: %s", strerror(errno));
	losses_add(&nic->losses, GAP_WRITE_ERROR, 0, true);
}

static bool finish_file(struct recording *r, const struct recorder_message *message)
{
	const struct file_summary *file = &message->file;

	if (file->digest.hex[DIGEST_HEX_LEN] || !digest_is_hex(file->digest.hex))
		return false;
	if (message->kind == FILE_SPARE) {
		if (r->segments[message->index].count)
			return false;
		recording_take_spare(r, message->index);
	} else if (message->kind != FILE_SEGMENT) {
		scoped_free char *path = recording_path(r, message->kind, message->index);

		bundle_finish_file(r->inputs->bundle, path, &file->digest, file->bytes);
		return true;
	}
	if (!r->segments[message->index].count)
		return false;
	recording_finish_segment(r, message->index, file);
	return true;
}

static bool handle_file_message(struct recording *r, const struct recorder_message *message)
{
	struct inputs *inputs = r->inputs;
	const bool of_nic = message->kind == FILE_SEGMENT || message->kind == FILE_EARLIER ||
			    message->kind == FILE_SPARE;

	if (message->index >= (of_nic ? inputs->nic_count : inputs->port_count))
		return false;
	if (message->type == MESSAGE_CLOSED)
		return finish_file(r, message);
	if (message->type == MESSAGE_OPEN) {
		if (message->kind == FILE_SEGMENT &&
		    r->segments[message->index].count > SEGMENTS_UNFINISHED_MAX)
			return false;
		open_file(r, message);
	} else {
		log_line("the disk did not keep what was written: %s", strerror(message->error));
		losses_add(of_nic ? &inputs->nics[message->index].losses
				  : &inputs->ports[message->index].losses,
			   GAP_WRITE_ERROR, 0, true);
	}
	return true;
}

static bool handle_source_message(const struct recording *r, const struct recorder_message *message)
{
	if (message->index >= r->inputs->port_count)
		return false;
	struct serial_port *port = &r->inputs->ports[message->index];

	if (message->type == MESSAGE_SOURCE_CLOSED)
		serial_port_source_closed(port, message->generation, message->error);
	else
		losses_add(&port->losses, GAP_SERIAL_ROTATION, 0, true);
	return true;
}

static bool move_state(struct recording *r, enum recording_state from, enum recording_state to)
{
	if (r->state != from)
		return false;
	r->state = to;
	return true;
}

static bool handle(struct recording *r, const struct recorder_message *message)
{
	switch (message->type) {
	case MESSAGE_ARMED:
		if (message->error && !r->failure.code)
			err_set(&r->failure, 0, "cannot write to %s; check its disk",
				r->inputs->bundle->path);
		return move_state(r, RECORDING_ARMING,
				  message->error ? RECORDING_BROKEN : RECORDING_LIVE);
	case MESSAGE_CUT:
		return move_state(r, RECORDING_CUTTING, RECORDING_CUT);
	case MESSAGE_FINISHED:
		return move_state(r, RECORDING_FINISHING, RECORDING_FINISHED);
	case MESSAGE_ROLLOVER_DUE:
		r->rollover_due = true;
		return true;
	case MESSAGE_OPEN:
	case MESSAGE_CLOSED:
	case MESSAGE_SYNC_FAILED:
		return handle_file_message(r, message);
	case MESSAGE_SOURCE_CLOSED:
	case MESSAGE_SOURCE_CUT:
		return handle_source_message(r, message);
	}
	return false;
}

bool recording_on_message(void *recording, const char *data, size_t len)
{
	struct recorder_message message;

	if (len == sizeof(message) && handle(recording, memcpy(&message, data, len)))
		return true;
	log_line("the recorder sent a note that makes no sense; ending it");
	return false;
}
