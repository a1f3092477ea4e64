#include "agent/supervisor/recorder_process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/supervisor/recorder_messages.h"
#include "capture/host/nic_accounting.h"
#include "capture/pcapng.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/process/message.h"
#include "core/text.h"

/* Counted in ticks, not in time, so that a supervisor that was frozen blames nobody. */
#define HUNG_TICKS (10 * SECOND / RECORDING_TICK)
#define HUNG_TICKS_FINISHING (60 * SECOND / RECORDING_TICK)
#define DEATHS_MAX 10
#define DEATHS_WINDOW (5 * SECOND)

int recording_open(struct recording *r, const struct spec *spec, uint64_t min_free, int writer_lock,
		   struct err *e)
{
	*r = (struct recording){ .writer_lock = writer_lock, .commands = -1, .files = -1 };
	scoped_fd int fd = memfd_create("tapwitness-board", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	/* Sealed, because a recorder that shrank it would crash the supervisor. */
	void *shared =
		fd < 0 || ftruncate(fd, sizeof(*r->shared)) < 0 ||
				fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) < 0
			? MAP_FAILED
			: mmap(NULL, sizeof(*r->shared), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (shared == MAP_FAILED) {
		io_close(&r->writer_lock);
		return err_set(e, errno, "cannot share memory with the recorder");
	}
	r->shared = shared;
	r->shared_fd = io_take(&fd);
	r->shared->limits = (struct limits){
		.snaplen = spec->snaplen ? (uint32_t)spec->snaplen : PCAPNG_FRAME_MAX,
		.ring_size = spec->ring_size,
		.segment_size = spec->segment_size,
		.segment_time = spec->segment_time,
		.max_packets = spec->max_packets,
		.max_serial = spec->max_serial,
		.min_free = min_free,
		.rollover_size = spec->rollover_size,
	};
	text_put(r->shared->limits.filter, sizeof(r->shared->limits.filter), "%s",
		 spec->filter ? spec->filter : "");
	return 0;
}

static void kill_recorder(const struct recording *r)
{
	if (r->recorder.pid)
		kill(r->recorder.pid, SIGKILL);
}

/* A recorder that takes no commands is replaced, and its successor is told everything again. */
static void send_command(const struct recording *r, const struct recorder_command *command, int fd)
{
	if (message_send(r->commands, command, sizeof(*command), fd) < 0 && errno != EPIPE &&
	    errno != ECONNRESET)
		kill_recorder(r);
}

void recording_update(struct recording *r)
{
	const struct inputs *inputs = r->inputs;

	for (; r->nics_sent < inputs->nic_count; r->nics_sent++)
		send_command(r,
			     &(struct recorder_command){ .type = COMMAND_ADD_NIC,
							 .index = r->nics_sent },
			     inputs->nics[r->nics_sent].ring);
	for (; r->ports_sent < inputs->port_count; r->ports_sent++) {
		send_command(r,
			     &(struct recorder_command){ .type = COMMAND_ADD_PORT,
							 .index = r->ports_sent },
			     -1);
		r->generations_sent[r->ports_sent] = 0;
	}
	for (uint32_t i = 0; i < inputs->port_count; i++) {
		const struct serial_port *port = &inputs->ports[i];

		if (port->fd >= 0 && r->generations_sent[i] != port->generation)
			send_command(r,
				     &(struct recorder_command){ .type = COMMAND_SOURCE,
								 .index = i,
								 .source = port->source.kind,
								 .generation = port->generation },
				     port->fd);
		r->generations_sent[i] = port->generation;
	}
}

static void on_commands_ready(void *context)
{
	struct recording *r = context;

	recording_read_message(r, &r->commands);
}

static void on_files_ready(void *context)
{
	struct recording *r = context;

	recording_read_message(r, &r->files);
}

/* Returns the recorder's end. Ours never blocks. */
static int open_channel(const struct recording *r, int *ours, struct watch *watch, struct err *e)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return err_set(e, errno, "cannot open a channel to the recorder");
	scoped_fd int theirs = ends[1];

	*ours = ends[0];
	if (fcntl(*ours, F_SETFL, O_NONBLOCK) < 0)
		return err_set(e, errno, "cannot open a channel to the recorder");
	return loop_add(r->inputs->loop, *ours, watch, e) < 0 ? -1 : io_take(&theirs);
}

static int spawn(struct recording *r, struct err *e)
{
	scoped_fd int commands = open_channel(r, &r->commands, &r->commands_watch, e);
	scoped_fd int files = commands < 0 ? -1 : open_channel(r, &r->files, &r->files_watch, e);

	const int fds[] = { r->shared_fd, commands, files, r->writer_lock };

	if (files < 0 || role_spawn(&r->recorder, ROLE_RECORDER, r->inputs->spec->name, fds,
				    ARRAY_LEN(fds), e) < 0)
		return -1;
	r->nics_sent = r->ports_sent = r->silent_ticks = 0;
	recording_update(r);
	return 0;
}

int recording_start(struct recording *r, struct inputs *inputs, struct err *e)
{
	r->inputs = inputs;
	r->commands_watch = (struct watch){ on_commands_ready, r };
	r->files_watch = (struct watch){ on_files_ready, r };
	return spawn(r, e);
}

void recording_arm(struct recording *r)
{
	recording_update(r);
	send_command(r, &(struct recorder_command){ .type = COMMAND_ARM }, -1);
}

void recording_close(struct recording *r)
{
	if (!r->shared)
		return;
	kill_recorder(r);
	if (r->recorder.pid) {
		TEMP_FAILURE_RETRY(waitpid(r->recorder.pid, NULL, 0));
		io_close(&r->recorder.messages);
	}
	io_close(&r->commands);
	io_close(&r->files);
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

	r->silent_ticks = heartbeat == r->last_heartbeat ? r->silent_ticks + 1 : 0;
	r->last_heartbeat = heartbeat;
	if (r->silent_ticks == (finishing ? HUNG_TICKS_FINISHING : HUNG_TICKS)) {
		log_line("the recorder hangs; ending it");
		kill_recorder(r);
	}
}

static void count_crash(struct recording *r, const struct err *death)
{
	struct inputs *inputs = r->inputs;

	log_line("the recorder died (%s)", death->text);
	bundle_event(inputs->bundle, "recorder_died",
		     json_build("{so}", "reason", json_text(death->text)));
	recording_salvage(r);
	for (uint32_t i = 0; i < inputs->nic_count; i++)
		nic_count_crash(&inputs->nics[i]);
	for (uint32_t i = 0; i < inputs->port_count; i++)
		serial_port_count_crash(&inputs->ports[i]);
}

static bool dies_too_often(struct recording *r)
{
	if (clock_steady() - r->deaths_since > DEATHS_WINDOW) {
		r->deaths_since = clock_steady();
		r->recent_deaths = 0;
	}
	return ++r->recent_deaths >= DEATHS_MAX;
}

static void ask_for_cut(const struct recording *r)
{
	send_command(r,
		     &(struct recorder_command){ .type = r->state == RECORDING_FINISHING
								 ? COMMAND_FINISH
								 : COMMAND_CUT },
		     -1);
}

void recording_reaped(struct recording *r, int wait_status)
{
	role_ended(&r->recorder, wait_status, &r->failure);
	r->shared->drain_heartbeat = r->shared->writer_heartbeat = 0;
	/* Its last notes may say that files are finished, or that it was done. */
	while (recording_read_message(r, &r->files) || recording_read_message(r, &r->commands))
		continue;
	loop_drop(r->inputs->loop, &r->files);
	loop_drop(r->inputs->loop, &r->commands);
	if (r->state == RECORDING_FINISHED)
		return;
	if (r->state != RECORDING_ARMING)
		count_crash(r, &r->failure);
	if (r->state == RECORDING_ARMING || dies_too_often(r) || spawn(r, &r->failure) < 0) {
		err_wrap(&r->failure, "cannot keep a recorder running");
		r->state = RECORDING_BROKEN;
		return;
	}
	r->restarts++;
	if (r->state == RECORDING_CUT)
		r->state = RECORDING_CUTTING;
	if (r->state != RECORDING_LIVE)
		ask_for_cut(r);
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
		r->segments[i].number = 0;
	r->state = RECORDING_LIVE;
	r->rollover_due = false;
	recording_answer(r, 0, -1);
}

int recording_view(struct recording *r, uint32_t port, bool backlog, struct err *e)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
		return err_set(e, errno, "cannot open a view");
	scoped_fd int theirs = ends[1];

	send_command(r,
		     &(struct recorder_command){
			     .type = COMMAND_VIEW, .index = port, .backlog = backlog },
		     theirs);
	return ends[0];
}
