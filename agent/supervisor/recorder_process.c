#include "agent/supervisor/recorder_process.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "capture/host/nic_accounting.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"

#define HEARTBEAT_TIMEOUT (10 * SECOND)
#define FINISH_TIMEOUT MINUTE
#define DEATHS_MAX 10
#define DEATHS_WINDOW (5 * SECOND)

int recording_open(struct recording *r, const struct spec *spec, const struct disk_limits *disk,
		   int writer_lock, struct err *e)
{
	*r = (struct recording){ .writer_lock = writer_lock };
	r->shared = child_share_memory("tapwitness-counters", sizeof(*r->shared), &r->shared_fd);
	if (!r->shared) {
		io_close(&r->writer_lock);
		io_close(&r->shared_fd);
		return err_set(e, errno, "cannot share memory with the recorder");
	}
	r->shared->limits = (struct limits){
		.snaplen = snaplen_of(spec),
		.ring_size = spec->ring_size,
		.segment_size = spec->segment_size,
		.segment_time = spec->segment_time,
		.max_packets = spec->max_packets,
		.max_serial = spec->max_serial,
		.disk = *disk,
		.rollover_size = spec->rollover_size,
		.discards = spec->on_full == ON_FULL_CONTINUE,
	};
	TEXT_PUT(r->shared->limits.filter, "%s", spec->filter ? spec->filter : "");
	return 0;
}

/* A recorder that takes no commands is replaced, and its successor is told everything again. */
static void send_command(struct recording *r, struct recorder_command command, int fd)
{
	child_send(&r->recorder, CHANNEL_COMMANDS, &command, sizeof(command), fd);
}

static void send_nic(struct recording *r, uint32_t index)
{
	const struct nic *nic = &r->inputs->nics[index];
	const struct inline_program *program = &nic->in_line.program;

	if (nic_is_inline(nic))
		send_command(r, (struct recorder_command){ COMMAND_ADD_STATE, index },
			     program->state_fd);
	send_command(r, (struct recorder_command){ COMMAND_ADD_NIC, index },
		     nic_is_inline(nic) ? program->ring_fd : nic->ring);
}

void recording_update(struct recording *r)
{
	const struct inputs *inputs = r->inputs;

	for (; r->nics_sent < inputs->nic_count; r->nics_sent++)
		send_nic(r, r->nics_sent);
	for (; r->ports_sent < inputs->port_count; r->ports_sent++) {
		send_command(r, (struct recorder_command){ COMMAND_ADD_PORT, r->ports_sent }, -1);
		r->generations_sent[r->ports_sent] = 0;
	}
	for (uint32_t i = 0; i < inputs->port_count; i++) {
		const struct serial_port *port = &inputs->ports[i];

		if (port->fd >= 0 && r->generations_sent[i] != port->generation)
			send_command(r,
				     (struct recorder_command){ COMMAND_SOURCE, i,
								.source = port->source.kind,
								.generation = port->generation },
				     port->fd);
		r->generations_sent[i] = port->generation;
	}
}

static void break_down(struct recording *r)
{
	err_wrap(&r->failure, "cannot keep a recorder running");
	r->state = RECORDING_BROKEN;
}

static void on_recorder_exit(void *recording)
{
	struct recording *r = recording;

	r->shared->drain_heartbeat = r->shared->writer_heartbeat = 0;
	if (r->state == RECORDING_FINISHED || r->state == RECORDING_BROKEN)
		return;
	r->failure = r->recorder.end;
	if (r->state == RECORDING_ARMING) {
		break_down(r);
		return;
	}
	log_line("the recorder died (%s)", r->failure.text);
	bundle_event(r->inputs->bundle, "recorder_died",
		     json_build("{so}", "reason", json_text(r->failure.text)));
	if (r->state == RECORDING_CUT)
		r->state = RECORDING_CUTTING;
	r->salvaging = true;
	r->salvage_nic = 0;
}

static int spawn(struct recording *r, struct err *e)
{
	static const struct child_kind kind = { RECORDER_VERB, "the recorder", RECORDER_CHANNELS,
						recording_on_message, on_recorder_exit };
	const int fds[] = { r->shared_fd, r->writer_lock };
	const struct child_launch launch = {
		&kind, r, r->inputs->spec->name, fds, ARRAY_LEN(fds), HEARTBEAT_TIMEOUT
	};

	if (child_start(&r->recorder, r->inputs->loop, &launch, e) < 0)
		return -1;
	r->nics_sent = r->ports_sent = 0;
	recording_update(r);
	return 0;
}

int recording_start(struct recording *r, struct inputs *inputs, struct err *e)
{
	r->inputs = inputs;
	return spawn(r, e);
}

void recording_arm(struct recording *r)
{
	recording_update(r);
	send_command(r, (struct recorder_command){ COMMAND_ARM }, -1);
}

void recording_close(struct recording *r)
{
	if (!r->shared)
		return;
	child_close(&r->recorder);
	child_close(&r->salvage.child);
	io_close(&r->writer_lock);
	io_close(&r->shared_fd);
	munmap(r->shared, sizeof(*r->shared));
	r->shared = NULL;
}

void recording_tick(struct recording *r)
{
	const bool finishing = r->state == RECORDING_FINISHING;
	/* A stalled disk stops only the writer, and a new recorder would fare no better. */
	const int64_t heartbeat =
		r->shared->drain_heartbeat ^ (finishing ? r->shared->writer_heartbeat : 0);

	if (heartbeat != r->last_heartbeat)
		child_expect(&r->recorder, finishing ? FINISH_TIMEOUT : HEARTBEAT_TIMEOUT);
	r->last_heartbeat = heartbeat;
}

static bool dies_too_often(struct recording *r)
{
	if (clock_steady() - r->deaths_since > DEATHS_WINDOW) {
		r->deaths_since = clock_steady();
		r->recent_deaths = 0;
	}
	return ++r->recent_deaths >= DEATHS_MAX;
}

static void ask_for_cut(struct recording *r)
{
	const bool last = r->state == RECORDING_FINISHING;

	send_command(r, (struct recorder_command){ last ? COMMAND_FINISH : COMMAND_CUT }, -1);
	if (last)
		child_expect(&r->recorder, FINISH_TIMEOUT);
}

/* Returns false while a child is at work on the NIC's oldest unfinished segment. */
static bool salvage_oldest(struct recording *r, uint32_t nic)
{
	struct open_segments *segments = &r->segments[nic];
	scoped_free char *path = recording_path(r, FILE_SEGMENT, nic);
	struct err e;

	if (!segments->salvage_begun)
		segments_salvage(&r->salvage, r->inputs->bundle, path, r->inputs->loop);
	segments->salvage_begun = r->salvage.child.pid != 0;
	if (segments->salvage_begun)
		return false;
	if (segments_salvaged(&r->salvage, r->inputs->bundle, path, &e) == 0) {
		recording_finish_segment(r, nic, &r->salvage.summary);
		return true;
	}
	/* The file is sealed as it is, and all its frames count as lost. */
	log_error(&e);
	segments->number++;
	segments->count--;
	return true;
}

static bool salvage_nic(struct recording *r, uint32_t nic)
{
	/* The recorder has every segment finished before it writes to the spare. */
	if (!r->segments[nic].count && r->shared->nics[nic].spare_in_use)
		recording_take_spare(r, nic);
	while (r->segments[nic].count) {
		if (!salvage_oldest(r, nic))
			return false;
	}
	return true;
}

void recording_advance(struct recording *r)
{
	if (!r->salvaging)
		return;
	for (; r->salvage_nic < r->inputs->nic_count; r->salvage_nic++) {
		if (!salvage_nic(r, r->salvage_nic))
			return;
		nic_count_crash(&r->inputs->nics[r->salvage_nic]);
	}
	for (uint32_t i = 0; i < r->inputs->port_count; i++)
		serial_port_count_crash(&r->inputs->ports[i]);
	r->salvaging = false;
	if (dies_too_often(r) || spawn(r, &r->failure) < 0) {
		break_down(r);
		return;
	}
	r->restarts++;
	if (r->state != RECORDING_LIVE)
		ask_for_cut(r);
}

bool recording_can_cut(const struct recording *r)
{
	return r->state == RECORDING_LIVE && !r->salvaging;
}

void recording_cut(struct recording *r, bool last)
{
	inputs_connect(r->inputs, last);
	recording_update(r);
	inputs_mark(r->inputs, last);
	r->state = last ? RECORDING_FINISHING : RECORDING_CUTTING;
	r->rollover_due = false;
	ask_for_cut(r);
	if (last && r->recorder.pid)
		kill(r->recorder.pid, SIGCONT);
}

void recording_resume(struct recording *r, bool new_bundle)
{
	for (uint32_t i = 0; i < SPEC_NICS_MAX && new_bundle; i++)
		r->segments[i] = (struct open_segments){ 0 };
	r->state = RECORDING_LIVE;
	r->rollover_due = false;
	recording_answer(r, new_bundle ? 0 : EAGAIN, -1);
}

int recording_view(struct recording *r, uint32_t port, bool backlog, struct err *e)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
		return err_set(e, errno, "cannot open a view");
	scoped_fd int theirs = ends[1];

	send_command(r, (struct recorder_command){ COMMAND_VIEW, port, .backlog = backlog },
		     theirs);
	return ends[0];
}
