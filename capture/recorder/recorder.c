#include "capture/recorder/recorder.h"

#include <errno.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/mman.h>

#include "capture/recorder/ring_reader.h"
#include "capture/recorder/serial_reader.h"
#include "capture/recorder/writer.h"
#include "core/clock.h"
#include "core/process/child.h"
#include "core/process/message.h"

#define FLUSH_INTERVAL (250 * MILLISECOND)
#define POLL_INTERVAL (20 * MILLISECOND)
#define BLOCKED_INTERVAL MILLISECOND

struct recorder {
	struct shared_counters *shared;
	struct loop loop;
	int commands;
	struct watch commands_watch;
	struct watch wake;
	struct watch inline_wake;
	struct queue queue;
	struct writer writer;
	pthread_t thread;
	struct ring_reader rings[SPEC_NICS_MAX];
	uint32_t nic_count;
	struct serial_reader ports[SPEC_PORTS_MAX];
	uint32_t port_count;
	bool cutting;
	bool finishing;
	int64_t finish_at; /* once the supervisor has died */
	int64_t flush_at;
	bool failed;
	struct err error;
};

static void on_wake(void *context)
{
	(void)context; /* Every turn of the loop looks at every ring. */
}

static void on_inline_wake(void *context)
{
	queue_wake(&((struct recorder *)context)->queue);
}

static bool is_inline(const struct recorder *r, uint32_t nic)
{
	return r->writer.rings[nic].state != NULL;
}

/* The descriptor is closed afterwards: a recorder that has no socket cannot send frames. */
static int add_nic(struct recorder *r, int ring)
{
	const uint32_t index = r->nic_count++;
	const bool in_line = is_inline(r, index);
	const int opened =
		in_line ? inline_reader_open(&r->writer.rings[index], ring, r->shared, index,
					     &r->error)
			: ring_reader_open(&r->rings[index], ring, r->shared, index, &r->error);

	if (opened < 0 ||
	    loop_add_edge(&r->loop, ring, in_line ? &r->inline_wake : &r->wake, &r->error) < 0)
		return -1;
	queue_command(&r->queue, COMMAND_ADD_NIC, index);
	return 0;
}

static void add_port(struct recorder *r)
{
	const uint32_t index = r->port_count++;

	serial_reader_init(&r->ports[index], r->shared, index, &r->loop, &r->queue, r->commands);
	queue_command(&r->queue, COMMAND_ADD_PORT, index);
}

static void begin_cut(struct recorder *r, bool finishing)
{
	for (uint32_t i = 0; i < r->nic_count; i++) {
		if (!is_inline(r, i))
			ring_reader_mark(&r->rings[i]);
		else if (finishing)
			inline_reader_close_ring(&r->writer.rings[i]);
	}
	r->cutting = true;
	r->finishing |= finishing;
}

static int run_command(struct recorder *r, const struct recorder_command *command, int *fd)
{
	const bool known_port = command->index < r->port_count;
	const bool next_nic = command->index == r->nic_count && r->nic_count < SPEC_NICS_MAX;

	if (command->type == COMMAND_ADD_STATE && next_nic)
		return inline_reader_map_state(&r->writer.rings[command->index], *fd, &r->error);
	if (command->type == COMMAND_ADD_NIC && next_nic)
		return add_nic(r, *fd);
	if (command->type == COMMAND_SOURCE && known_port)
		return serial_reader_switch(&r->ports[command->index], command, io_take(fd),
					    &r->error);
	if (command->type == COMMAND_ADD_PORT && command->index == r->port_count &&
	    r->port_count < SPEC_PORTS_MAX)
		add_port(r);
	else if (command->type == COMMAND_VIEW && known_port)
		view_join(&r->ports[command->index].view, io_take(fd), command->backlog);
	else if (command->type == COMMAND_ARM)
		queue_command(&r->queue, COMMAND_ARM, 0);
	else if (command->type == COMMAND_CUT || command->type == COMMAND_FINISH)
		begin_cut(r, command->type == COMMAND_FINISH);
	else
		return err_set(&r->error, 0, "the recorder got an order that makes no sense");
	return 0;
}

static void on_command(void *context)
{
	struct recorder *r = context;
	scoped_fd int fd = -1;
	struct recorder_command command;

	if (message_receive(r->commands, &command, sizeof(command), &fd) == sizeof(command)) {
		r->failed = run_command(r, &command, &fd) < 0;
		return;
	}
	/* The supervisor died. What is in the rings still goes to disk, for salvage to find. */
	loop_drop(&r->loop, &r->commands);
	for (uint32_t i = 0; i < r->port_count; i++)
		r->ports[i].messages = -1;
	r->finish_at = clock_steady() + r->shared->limits.open_after_death;
}

static void *run_writer(void *writer)
{
	writer_run(writer);
	return NULL;
}

static struct recorder recorder;

static int prepare(struct err *e)
{
	struct recorder *r = &recorder;

	r->shared = mmap(NULL, sizeof(*r->shared), PROT_READ | PROT_WRITE, MAP_SHARED,
			 CHILD_FIRST_FD, 0);
	if (r->shared == MAP_FAILED)
		return err_set(e, errno, "cannot map the shared counters");
	r->commands = CHILD_CHANNEL + CHANNEL_COMMANDS;
	r->commands_watch = (struct watch){ on_command, r };
	r->wake = (struct watch){ on_wake, r };
	r->inline_wake = (struct watch){ on_inline_wake, r };
	r->finish_at = NEVER;
	queue_init(&r->queue);
	r->writer = (struct writer){ .shared = r->shared,
				     .queue = &r->queue,
				     .channel = CHILD_CHANNEL + CHANNEL_FILES };
	if (loop_open(&r->loop, e) < 0 ||
	    loop_add(&r->loop, r->commands, &r->commands_watch, e) < 0 ||
	    syncer_start(&r->writer.syncer, r->writer.channel, e) < 0)
		return -1;
	const int cause = pthread_create(&r->thread, NULL, run_writer, &r->writer);

	return cause ? err_set(e, cause, "cannot start the writer thread") : 0;
}

/* Returns how long the loop may sleep. */
static int64_t drain(struct recorder *r)
{
	int64_t pause = FLUSH_INTERVAL;
	bool full = false;

	for (uint32_t i = 0; i < r->nic_count; i++) {
		if (is_inline(r, i)) {
			/* The ring holds frames back by itself, so a busy supervisor is no cause
			 * for a cut. */
			full |= inline_reader_refused(&r->writer.rings[i], false) &&
				!r->shared->writer_asks;
			continue;
		}
		const enum ring_state state = ring_reader_drain(&r->rings[i], &r->queue);

		if (state != RING_EMPTY)
			pause = clock_sooner(pause, state == RING_MORE ? 0 : BLOCKED_INTERVAL);
		full |= state == RING_FULL;
	}
	r->shared->ring_full = full;
	for (uint32_t i = 0; i < r->port_count; i++) {
		const bool following = serial_reader_poll(&r->ports[i]);

		if (view_pump(&r->ports[i].view) || following)
			pause = clock_sooner(pause, POLL_INTERVAL);
	}
	return pause;
}

static void hand_over(struct recorder *r, void (*how)(struct queue *, struct chunk **))
{
	for (uint32_t i = 0; i < r->nic_count; i++)
		how(&r->queue, &r->rings[i].chunk);
	for (uint32_t i = 0; i < r->port_count; i++)
		how(&r->queue, &r->ports[i].chunk);
	r->flush_at = clock_steady() + FLUSH_INTERVAL;
}

static bool try_cut(struct recorder *r)
{
	for (uint32_t i = 0; i < r->nic_count; i++) {
		if (r->rings[i].owed)
			return false;
	}
	for (uint32_t i = 0; i < r->port_count; i++) {
		serial_reader_flush(&r->ports[i]);
		view_pump(&r->ports[i].view);
	}
	hand_over(r, queue_submit);
	queue_command(&r->queue, r->finishing ? COMMAND_FINISH : COMMAND_CUT, 0);
	r->cutting = false;
	return true;
}

static int record(struct err *e)
{
	struct recorder *r = &recorder;

	while (!r->failed) {
		const int64_t pause = drain(r);
		const int64_t now = clock_steady();

		if (now >= r->finish_at && !r->finishing)
			begin_cut(r, true);
		if (r->cutting && try_cut(r) && r->finishing)
			return pthread_join(r->thread, NULL)
				       ? err_set(e, 0, "lost the writer thread")
				       : 0;
		if (now >= r->flush_at)
			hand_over(r, queue_offer);
		r->shared->drain_heartbeat = now;
		loop_step(&r->loop, clock_sooner(now + pause, r->flush_at));
	}
	*e = r->error;
	return -1;
}

static const int calls[] = {
	SCMP_SYS(read),        SCMP_SYS(pread64),   SCMP_SYS(pwrite64),
	SCMP_SYS(lseek),       SCMP_SYS(ftruncate), SCMP_SYS(fdatasync),
	SCMP_SYS(fstatfs),     SCMP_SYS(sendmsg),   SCMP_SYS(sync_file_range),
	SCMP_SYS(recvmsg),     SCMP_SYS(epoll_ctl), SCMP_SYS(epoll_wait),
	SCMP_SYS(epoll_pwait), SCMP_SYS(fallocate), SCMP_SYS(fadvise64),
	CONFINE_END,
};

const struct confined_program recorder_program = { RECORDER_VERB, "tapwitness-rec",
						   SIGCONT,       prepare,
						   calls,         record };
