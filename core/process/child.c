#include "core/process/child.h"

#include <errno.h>
#include <fcntl.h>
#include <seccomp.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "capture/recorder/recorder.h"
#include "capture/recorder/salvage.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/process/confine.h"
#include "core/process/message.h"
#include "core/text.h"
#include "gateway/gateway.h"
#include "report/report_worker_main.h"

__attribute__((noreturn)) static void become(char *const argv[], const int *fds, size_t count,
					     int messages)
{
	char *const no_environment[] = { NULL };
	int moved[ROLE_FIRST_FD + ROLE_FDS_MAX];
	const int null = open("/dev/null", O_RDWR);
	const int total = ROLE_FIRST_FD + (int)count;

	/* Out of the way first, since a source may sit on another one's target. */
	for (int i = 0; i < total; i++) {
		const int standard = i == STDERR_FILENO ? messages : null;

		moved[i] = fcntl(i < ROLE_FIRST_FD ? standard : fds[i - ROLE_FIRST_FD], F_DUPFD,
				 total);
	}
	for (int i = 0; i < total; i++) {
		if (dup2(moved[i], i) < 0)
			_exit(STATUS_FAILURE);
	}
	closefrom(total);
	if (setsid() >= 0 && chdir("/") == 0)
		execve("/proc/self/exe", argv, no_environment);
	_exit(STATUS_FAILURE);
}

int role_spawn(struct role *role, const char *verb, const char *guest, const int *fds, size_t count,
	       struct err *e)
{
	char program[] = "tapwitness";
	scoped_free char *own_verb = text_copy(verb);
	scoped_free char *own_guest = text_copy(guest);
	char *const argv[] = { program, own_verb, own_guest, NULL };
	int ends[2];

	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
		return err_set(e, errno, "cannot start a helper process");
	scoped_fd int reading = ends[0];
	scoped_fd int writing = ends[1];
	const pid_t pid = fork();

	if (pid < 0)
		return err_set(e, errno, "cannot start a helper process");
	if (pid == 0)
		become(argv, fds, count, writing);
	*role = (struct role){ .pid = pid, .messages = io_take(&reading) };
	return 0;
}

void role_ended(struct role *role, int wait_status, struct err *e)
{
	uint8_t words[128];
	char shown[sizeof(words) * TEXT_ESCAPE_GROWTH + 1];
	const ssize_t len = read(role->messages, words, sizeof(words));

	text_escape_into(shown, words, len > 0 ? (size_t)len - (words[len - 1] == '\n') : 0, "");
	if (WIFSIGNALED(wait_status))
		err_set(e, 0, "killed by SIG%s%s%s", sigabbrev_np(WTERMSIG(wait_status)),
			*shown ? ": " : "", shown);
	else
		err_set(e, 0, "exit status %d%s%s", WEXITSTATUS(wait_status), *shown ? ": " : "",
			shown);
	io_close(&role->messages);
	role->pid = 0;
}

int role_salvage(int segment, const char *guest, struct file_summary *summary, struct err *e)
{
	struct role role = { 0 };
	int ends[2];
	int status = 0;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return err_set(e, errno, "cannot start a helper process");
	scoped_fd int ours = ends[0];
	scoped_fd int theirs = ends[1];

	if (role_spawn(&role, ROLE_SALVAGE, guest, (const int[]){ segment, theirs }, 2, e) < 0)
		return -1;
	io_close(&theirs);
	const bool answered =
		message_receive(ours, summary, sizeof(*summary), NULL) == sizeof(*summary);

	TEMP_FAILURE_RETRY(waitpid(role.pid, &status, 0));
	role_ended(&role, status, e);
	summary->digest.hex[DIGEST_HEX_LEN] = '\0';
	return answered && digest_is_hex(summary->digest.hex) ? 0 : -1;
}

/* A stopped process must wake to see that its supervisor is gone, and let go of the bundle. */
static int wake_when_orphaned(struct err *e)
{
	return prctl(PR_SET_PDEATHSIG, SIGCONT, 0, 0, 0) < 0
		       ? err_set(e, errno, "cannot tie a helper to its supervisor")
		       : 0;
}

static int run_recorder(struct err *e)
{
	static const int calls[] = {
		SCMP_SYS(read),
		SCMP_SYS(pread64),
		SCMP_SYS(pwrite64),
		SCMP_SYS(lseek),
		SCMP_SYS(ftruncate),
		SCMP_SYS(fdatasync),
		SCMP_SYS(sync_file_range),
		SCMP_SYS(fstatfs),
		SCMP_SYS(sendmsg),
		SCMP_SYS(recvmsg),
		SCMP_SYS(epoll_ctl),
		SCMP_SYS(epoll_wait),
		SCMP_SYS(epoll_pwait),
	};

	if (wake_when_orphaned(e) < 0)
		return -1;
	struct recorder *recorder =
		recorder_open(ROLE_FIRST_FD, ROLE_FIRST_FD + 1, ROLE_FIRST_FD + 2, e);

	return !recorder || confine_filter(calls, ARRAY_LEN(calls), e) < 0
		       ? -1
		       : recorder_run(recorder, e);
}

static int run_salvage(struct err *e)
{
	static const int calls[] = { SCMP_SYS(pread64), SCMP_SYS(pwrite64), SCMP_SYS(ftruncate),
				     SCMP_SYS(fsync), SCMP_SYS(sendmsg) };
	struct file_summary summary = { 0 };

	if (confine_filter(calls, ARRAY_LEN(calls), e) < 0)
		return -1;
	if (salvage_segment(ROLE_FIRST_FD, &summary) < 0 ||
	    message_send(ROLE_FIRST_FD + 1, &summary, sizeof(summary), -1) < 0)
		return err_set(e, errno, "cannot mend the segment");
	return 0;
}

static int run_gateway(struct err *e)
{
	static const int calls[] = {
		SCMP_SYS(read),        SCMP_SYS(writev),         SCMP_SYS(sendto),
		SCMP_SYS(recvfrom),    SCMP_SYS(sendmsg),        SCMP_SYS(recvmsg),
		SCMP_SYS(accept4),     SCMP_SYS(connect),        SCMP_SYS(shutdown),
		SCMP_SYS(setsockopt),  SCMP_SYS(getsockname),    SCMP_SYS(fcntl),
		SCMP_SYS(getrandom),   SCMP_SYS(epoll_ctl),      SCMP_SYS(epoll_wait),
		SCMP_SYS(epoll_pwait), CONFINE_INTERNET_SOCKETS,
	};

	if (wake_when_orphaned(e) < 0)
		return -1;
	struct gateway *gateway = gateway_open(ROLE_FIRST_FD, e);

	return !gateway || confine_filter(calls, ARRAY_LEN(calls), e) < 0 ? -1
									  : gateway_run(gateway, e);
}

static const struct {
	const char *verb;
	const char *name; /* in a process list */
	int (*run)(struct err *e);
} roles[] = {
	{ ROLE_RECORDER, "tapwitness-rec", run_recorder },
	{ ROLE_SALVAGE, "tapwitness-mend", run_salvage },
	{ ROLE_ANALYST, "tapwitness-read", report_worker_main },
	{ ROLE_GATEWAY, "tapwitness-gate", run_gateway },
};

void role_dispatch(const char *verb)
{
	size_t role = 0;
	struct err e;
	sigset_t supervisors;

	while (role < ARRAY_LEN(roles) && !text_equal(verb, roles[role].verb))
		role++;
	if (role == ARRAY_LEN(roles))
		return;
	/* At shutdown every process gets SIGTERM; the supervisor then ends this one cleanly. */
	sigemptyset(&supervisors);
	sigaddset(&supervisors, SIGTERM);
	sigaddset(&supervisors, SIGINT);
	sigaddset(&supervisors, SIGHUP);
	sigaddset(&supervisors, SIGXFSZ);
	sigprocmask(SIG_SETMASK, &supervisors, NULL);
	prctl(PR_SET_NAME, roles[role].name, 0, 0, 0);
	/* OpenSSL reads its configuration on first use, which must come before the filter. */
	digest_of("", 0);
	/* So does the C library with the time zone. */
	tzset();
	const bool failed = confine_drop_privileges(&e) < 0 || roles[role].run(&e) < 0;

	_exit(failed ? (int)log_error(&e) : STATUS_OK);
}
