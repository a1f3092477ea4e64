#include "agent/supervisor/recorder_messages.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>

#include "capture/host/nic_accounting.h"
#include "capture/host/segments.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/process/message.h"

void recording_answer(const struct recording *r, int32_t error, int fd)
{
	if (message_send(r->files, &error, sizeof(error), fd) < 0 && r->recorder.pid)
		kill(r->recorder.pid, SIGKILL);
}

static char *path_of(const struct recording *r, enum file_kind kind, uint32_t index)
{
	if (kind == FILE_SEGMENT)
		return segments_path(nic_series(&r->inputs->nics[index].spec).text,
				     r->series[index].number);
	return port_file(index, kind == FILE_SERIAL_LOG ? "log" : "timing");
}

static void open_file(struct recording *r, const struct note *note)
{
	struct bundle *bundle = r->inputs->bundle;
	scoped_free char *path = path_of(r, note->kind, note->index);
	scoped_fd int fd = bundle_open_file(bundle, path, note->kind == FILE_SEGMENT ? O_EXCL : 0);

	if (fd < 0 || (note->kind == FILE_SERIAL_TIMING && io_trim_to_line(fd) < 0)) {
		const int cause = errno;

		err_set(&r->failure, cause, "cannot create %s/%s", bundle->path, path);
		recording_answer(r, cause, -1);
		return;
	}
	if (note->kind == FILE_SEGMENT)
		r->series[note->index].open = true;
	json_object_del(bundle->files, path);
	recording_answer(r, 0, fd);
}

static void finish_segment(struct recording *r, uint32_t index, const struct file_summary *summary)
{
	scoped_free char *path = path_of(r, FILE_SEGMENT, index);

	r->series[index].open = false;
	r->series[index].number += segments_finish(r->inputs->bundle, path, summary);
	nic_count_segment(&r->inputs->nics[index], summary);
}

static bool finish_file(struct recording *r, const struct note *note)
{
	const struct file_summary *file = &note->file;

	if (file->digest.hex[DIGEST_HEX_LEN] || !digest_is_hex(file->digest.hex))
		return false;
	if (note->kind != FILE_SEGMENT) {
		scoped_free char *path = path_of(r, note->kind, note->index);

		bundle_finish_file(r->inputs->bundle, path, &file->digest, file->bytes);
		return true;
	}
	if (!r->series[note->index].open)
		return false;
	finish_segment(r, note->index, file);
	return true;
}

static bool handle_file_note(struct recording *r, const struct note *note)
{
	struct inputs *inputs = r->inputs;
	const bool segment = note->kind == FILE_SEGMENT;

	if (note->index >= (segment ? inputs->nic_count : inputs->port_count))
		return false;
	if (note->type == NOTE_CLOSED)
		return finish_file(r, note);
	if (note->type == NOTE_OPEN) {
		open_file(r, note);
	} else {
		log_line("the disk did not keep what was written: %s", strerror(note->error));
		losses_add(segment ? &inputs->nics[note->index].losses
				   : &inputs->ports[note->index].losses,
			   GAP_WRITE_ERROR, 0, true);
	}
	return true;
}

static bool handle_source_note(const struct recording *r, const struct note *note)
{
	if (note->index >= r->inputs->port_count)
		return false;
	struct port *port = &r->inputs->ports[note->index];

	if (note->type == NOTE_SOURCE_CLOSED)
		port_source_closed(port, note->generation, note->error);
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

static bool handle(struct recording *r, const struct note *note)
{
	switch (note->type) {
	case NOTE_ARMED:
		if (note->error && !r->failure.code)
			err_set(&r->failure, 0, "cannot write to %s; check its disk",
				r->inputs->bundle->path);
		return move_state(r, RECORDING_ARMING,
				  note->error ? RECORDING_BROKEN : RECORDING_LIVE);
	case NOTE_CUT:
		return move_state(r, RECORDING_CUTTING, RECORDING_CUT);
	case NOTE_FINISHED:
		return move_state(r, RECORDING_FINISHING, RECORDING_FINISHED);
	case NOTE_ROLLOVER_DUE:
		r->rollover_due = true;
		return true;
	case NOTE_OPEN:
	case NOTE_CLOSED:
	case NOTE_SYNC_FAILED:
		return handle_file_note(r, note);
	case NOTE_SOURCE_CLOSED:
	case NOTE_SOURCE_CUT:
		return handle_source_note(r, note);
	}
	return false;
}

bool recording_read_note(struct recording *r, int *channel)
{
	struct note note;

	if (*channel < 0)
		return false;
	const ssize_t len = message_receive(*channel, &note, sizeof(note), NULL);

	/* A reset says that orders went unread. Notes may still be queued behind it. */
	if (len < 0 && (errno == EAGAIN || errno == ECONNRESET))
		return errno == ECONNRESET;
	if (len == sizeof(note) && handle(r, &note))
		return true;
	if (len != 0 && r->recorder.pid) {
		log_line("the recorder sent a note that makes no sense; ending it");
		kill(r->recorder.pid, SIGKILL);
	}
	loop_drop(r->inputs->loop, channel);
	return false;
}

void recording_salvage(struct recording *r)
{
	for (uint32_t i = 0; i < r->inputs->nic_count; i++) {
		scoped_free char *path = path_of(r, FILE_SEGMENT, i);
		struct file_summary summary;
		struct err e;

		if (!r->series[i].open)
			continue;
		if (segments_salvage(r->inputs->bundle, path, &summary, &e) == 0) {
			finish_segment(r, i, &summary);
			continue;
		}
		/* The file is sealed as it is, and all its frames count as lost. */
		log_error(&e);
		r->series[i] = (struct series){ .number = r->series[i].number + 1 };
	}
}
