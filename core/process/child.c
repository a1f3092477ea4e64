#include "core/process/child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/io.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/process/helper_user.h"
#include "core/process/message.h"
#include "core/text.h"

/* A process that is stuck in the kernel outlasts SIGKILL. */
#define CLOSE_TIMEOUT (5 * SECOND)

static LIST_HEAD(, child) running = LIST_HEAD_INITIALIZER(running);

void child_kill(struct child *child)
{
	child->killed = true;
	if (child->pid)
		kill(child->pid, SIGKILL);
}

void child_expect(struct child *child, int64_t timeout)
{
	const struct timespec step = { .tv_sec = timeout == NEVER ? 0 : 1 };

	child->time_left = timeout;
	if (child->pid &&
	    timerfd_settime(child->timer, 0, &(struct itimerspec){ step, step }, NULL))
		child_kill(child);
}

/* One second for each call, however many have passed: a parent that was frozen blames nobody. */
static void on_second(void *context)
{
	struct child *child = context;
	uint64_t seconds;

	if (read(child->timer, &seconds, sizeof(seconds)) < 0)
		return;
	child->time_left -= SECOND;
	if (child->time_left > 0 || child->killed)
		return;
	log_line("%s hangs; ending it", child->kind->title);
	child_kill(child);
}

void child_send(struct child *child, size_t channel, const void *data, size_t len, int fd)
{
	if (child->pid && message_send(child->channels[channel].fd, data, len, fd) < 0 &&
	    errno != EPIPE && errno != ECONNRESET && child->channels[channel].fd >= 0)
		child_kill(child);
}

void child_hang_up(struct child *child)
{
	if (child->pid && child->channels[0].fd >= 0 &&
	    shutdown(child->channels[0].fd, SHUT_WR) < 0)
		child_kill(child);
}

/* Returns whether there may be another. */
static bool read_message(struct child_channel *channel)
{
	static char data[CHILD_MESSAGE_MAX + 1];
	struct child *child = channel->child;

	if (channel->fd < 0)
		return false;
	const ssize_t got = message_receive(channel->fd, data, CHILD_MESSAGE_MAX, NULL);
	const size_t len = got < 0 ? 0 : (size_t)got;

	/* A reset says that ours went unread. Its own may still be queued behind that. */
	if (got < 0 && (errno == EAGAIN || errno == ECONNRESET))
		return errno == ECONNRESET;
	data[len] = '\0';
	if (got != 0 && child->kind->on_message(child->owner, data, len))
		return true;
	if (got != 0)
		child_kill(child);
	loop_drop(child->loop, &channel->fd);
	return false;
}

static void on_readable(void *channel)
{
	read_message(channel);
}

static void drain(struct child *child)
{
	for (size_t i = 0; i < CHILD_CHANNELS_MAX; i++) {
		while (read_message(&child->channels[i]))
			continue;
	}
}

void child_read_messages(struct child *child)
{
	if (child->pid)
		drain(child);
}

static void release(struct child *child)
{
	for (size_t i = 0; i < CHILD_CHANNELS_MAX; i++)
		loop_drop(child->loop, &child->channels[i].fd);
	loop_drop(child->loop, &child->pidfd);
	loop_drop(child->loop, &child->timer);
	io_close(&child->errors);
	LIST_REMOVE(child, running);
}

static void finish(struct child *child, int status)
{
	uint8_t words[128];
	char shown[sizeof(words) * TEXT_ESCAPE_GROWTH + 1];
	const ssize_t len = read(child->errors, words, sizeof(words));

	text_escape_into(shown, words, len > 0 ? (size_t)len - (words[len - 1] == '\n') : 0, "");
	if (WIFSIGNALED(status))
		err_set(&child->end, 0, "killed by SIG%s%s%s", sigabbrev_np(WTERMSIG(status)),
			*shown ? ": " : "", shown);
	else
		err_set(&child->end, 0, "exit status %d%s%s", WEXITSTATUS(status),
			*shown ? ": " : "", shown);
	/* Its number is free from here on, and must get no signal. */
	child->pid = 0;
	drain(child);
	child->succeeded = status == 0 && !child->killed;
	release(child);
	if (child->kind->on_exit)
		child->kind->on_exit(child->owner);
}

static void on_exited(void *context)
{
	struct child *child = context;
	int status = W_EXITCODE(STATUS_FAILURE, 0);

	if (waitpid(child->pid, &status, WNOHANG) != 0)
		finish(child, status);
}

pid_t child_reap_other(int *wait_status)
{
	for (;;) {
		const pid_t pid = waitpid(-1, wait_status, WNOHANG);
		struct child *child = pid > 0 ? LIST_FIRST(&running) : NULL;

		while (child && child->pid != pid)
			child = LIST_NEXT(child, running);
		if (!child)
			return pid;
		finish(child, *wait_status);
	}
}

void child_close(struct child *child)
{
	struct pollfd exited = { child->pidfd, POLLIN, 0 };

	if (!child->pid)
		return;
	child_kill(child);
	if (poll(&exited, 1, CLOSE_TIMEOUT / MILLISECOND) > 0)
		waitpid(child->pid, NULL, WNOHANG);
	child->pid = 0;
	release(child);
}

/* Descriptor i becomes a copy of sources[i], or of /dev/null for -1, and there is no other. */
__attribute__((noreturn)) static void become(const struct child_launch *launch, int *sources)
{
	char program[] = "tapwitness";
	char *const argv[] = { program, text_copy(launch->kind->verb), text_copy(launch->argument),
			       NULL };
	char *const environment[] = {
		launch->user ? text_format(HELPER_USER_VARIABLE "=%u", launch->user) : NULL, NULL
	};
	const int null = open("/dev/null", O_RDWR);
	const int total = CHILD_FIRST_FD + (int)launch->fd_count;

	/* Out of the way first, since a source may sit on another one's target. */
	for (int i = 0; i < total; i++) {
		const int source =
			i < CHILD_FIRST_FD ? sources[i] : launch->fds[i - CHILD_FIRST_FD];

		sources[i] = fcntl(source < 0 ? null : source, F_DUPFD, total);
	}
	for (int i = 0; i < total; i++) {
		if (dup2(sources[i], i) < 0)
			_exit(STATUS_FAILURE);
	}
	closefrom(total);
	if (setsid() >= 0 && chdir("/") == 0)
		execve("/proc/self/exe", argv, environment);
	_exit(STATUS_FAILURE);
}

/* Puts the child's ends into theirs. Ours never block. Returns -1 with errno set. */
static int connect_and_fork(struct child *child, const struct child_launch *launch, int *theirs)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
		return -1;
	child->errors = ends[0];
	theirs[STDERR_FILENO] = ends[1];
	for (size_t i = 0; i < child->kind->channels; i++) {
		if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
			return -1;
		child->channels[i].fd = ends[0];
		theirs[CHILD_CHANNEL + i] = ends[1];
		if (fcntl(ends[0], F_SETFL, O_NONBLOCK) < 0)
			return -1;
	}
	child->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	const pid_t pid = child->timer < 0 ? -1 : fork();

	if (pid == 0)
		become(launch, theirs);
	if (pid < 0)
		return -1;
	child->pid = pid;
	child->pidfd = pidfd_open(pid, 0);
	return child->pidfd < 0 ? -1 : 0;
}

static int watch_all(struct child *child, struct err *e)
{
	for (size_t i = 0; i < child->kind->channels; i++) {
		if (loop_add(child->loop, child->channels[i].fd, &child->channels[i].watch, e) < 0)
			return -1;
	}
	if (loop_add(child->loop, child->timer, &child->timer_watch, e) < 0)
		return -1;
	return loop_add(child->loop, child->pidfd, &child->exit_watch, e);
}

int child_start(struct child *child, const struct loop *loop, const struct child_launch *launch,
		struct err *e)
{
	int theirs[CHILD_FIRST_FD + CHILD_FDS_MAX] = { -1, -1, -1, -1, -1 };

	*child = (struct child){ .kind = launch->kind, .owner = launch->owner, .loop = loop };
	child->pidfd = child->timer = child->errors = -1;
	child->exit_watch = (struct watch){ on_exited, child };
	child->timer_watch = (struct watch){ on_second, child };
	for (struct child_channel *c = child->channels; c < child->channels + CHILD_CHANNELS_MAX;
	     c++)
		*c = (struct child_channel){ child, -1, { on_readable, c } };
	LIST_INSERT_HEAD(&running, child, running);
	const int result = connect_and_fork(child, launch, theirs) < 0
				   ? err_set(e, errno, "cannot start %s", child->kind->title)
				   : watch_all(child, e);

	for (size_t i = 0; i < CHILD_FIRST_FD; i++)
		io_close(&theirs[i]);
	if (result == 0) {
		child_expect(child, launch->timeout);
		return 0;
	}
	child_kill(child);
	child->pid = 0;
	release(child);
	return -1;
}

int child_run(struct child *child, const struct child_launch *launch, struct err *e)
{
	struct loop loop;

	/* If SIGCHLD is ignored, as a caller may have left it, the kernel discards the status. */
	if (signal(SIGCHLD, SIG_DFL) == SIG_ERR)
		return err_set(e, errno, "cannot start %s", launch->kind->title);
	const int result = loop_open(&loop, e) < 0 ? -1 : child_start(child, &loop, launch, e);

	while (result == 0 && child->pid)
		loop_step(&loop, NEVER);
	loop_close(&loop);
	child->loop = NULL;
	return result;
}

void *child_share_memory(const char *name, size_t size, int *fd)
{
	*fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	/* A child that shrank it would crash whoever reads it. */
	if (*fd < 0 || ftruncate(*fd, (off_t)size) < 0 ||
	    fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
		return NULL;
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);

	return memory == MAP_FAILED ? NULL : memory;
}
