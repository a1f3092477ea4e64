#include "agent/jobs/slot/tool.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/host/action.h"
#include "core/buffer.h"
#include "core/mem.h"
#include "core/text.h"

#define OUTPUT_MAX (16 * MIB)
#define LAST_WORDS_MAX 400
#define PROMPT "$"
/* Exit statuses, as timeout(1) has them. */
#define TIMED_OUT 124
#define NOT_RUN 126
#define KILLED 128

char *tool_announce(const struct slot *slot, const char *const *argv, struct err *e)
{
	scoped_buffer struct buffer line = { 0 };
	char *program = action_find_program(argv[0]);

	for (const char *const *word = argv; *word; word++)
		buffer_format(&line, " %s", *word);
	slot_log(slot, PROMPT "%s", line.data);
	if (!program)
		err_set(e, 0, "there is no program %s; install it", argv[0]);
	return program;
}

void tool_exec(const char *program, const char *const *argv, int out, int errors)
{
	const int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
	char **words = NULL;
	size_t count = 0;
	sigset_t none;

	for (; *argv; argv++)
		APPEND(words, count, text_copy(*argv));
	APPEND(words, count, NULL);
	sigemptyset(&none);
	if (dup2(null, STDIN_FILENO) >= 0 && dup2(out, STDOUT_FILENO) >= 0 &&
	    dup2(errors, STDERR_FILENO) >= 0 && sigprocmask(SIG_SETMASK, &none, NULL) == 0)
		execv(program, words);
	perror(program);
	_exit(NOT_RUN);
}

int tool_explain(const struct slot *slot, const char *name, int wait_status, struct err *e)
{
	size_t len;
	scoped_free char *end = io_slurp_end(slot->log, LAST_WORDS_MAX, &len);
	char *words = end;

	/* What follows the command line, which may itself be longer than this. */
	for (char *at = end; at && (at = strstr(at, "\n" PROMPT " ")); at++)
		words = at + 1;
	if (words && (len == LAST_WORDS_MAX || text_starts(words, PROMPT)))
		words = strchr(words, '\n');
	scoped_free char *flat = text_replace(words ? text_trim(words) : "", "\n", "; ");
	scoped_free char *shown = text_escape(flat);

	if (WIFSIGNALED(wait_status))
		return err_set(e, 0, "%s was killed by signal %d", name, WTERMSIG(wait_status));
	if (WEXITSTATUS(wait_status) == TIMED_OUT)
		return err_set(e, 0, "%s did not end in time", name);
	return err_set(e, 0, "%s exited with status %d%s%s", name, WEXITSTATUS(wait_status),
		       *shown ? ": " : "", shown);
}

/* This process holds the slot, and not the tool, whose daemons would never let go of it. */
__attribute__((noreturn)) static void supervise(const struct slot *slot, const char *program,
						const char *const *argv, int64_t timeout, int out)
{
	const int64_t deadline = clock_steady() + timeout;
	int status;

	close(slot->lock.fd);
	const pid_t pid = setsid() < 0 ? -1 : fork();

	if (pid == 0 && setpgid(0, 0) == 0)
		tool_exec(program, argv, out, slot->log);
	struct pollfd ended = { pid <= 0 ? -1 : pidfd_open(pid, 0), POLLIN };

	if (ended.fd < 0)
		_exit(NOT_RUN);
	const bool in_time = TEMP_FAILURE_RETRY(poll(&ended, 1, clock_poll_timeout(deadline))) > 0;

	if (!in_time)
		kill(-pid, SIGKILL);
	if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0 || !in_time)
		_exit(TIMED_OUT);
	_exit(WIFEXITED(status) ? WEXITSTATUS(status) : KILLED + WTERMSIG(status));
}

int tool_run(const struct slot *slot, const char *const *argv, int64_t timeout, char **output,
	     struct err *e)
{
	scoped_free char *program = tool_announce(slot, argv, e);
	scoped_fd int hold = program ? run_lock_for_writer(&slot->lock, e) : -1;
	scoped_fd int out = output ? io_memory_file("", 0) : -1;
	int status;

	if (hold < 0)
		return -1;
	const pid_t pid = output && out < 0 ? -1 : fork();

	if (pid == 0)
		supervise(slot, program, argv, timeout, output ? out : slot->log);
	if (pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
		return err_set(e, errno, "cannot run %s", argv[0]);
	if (status != 0)
		return tool_explain(slot, argv[0], status, e);
	if (output && !(*output = io_slurp_end(out, OUTPUT_MAX, &(size_t){ 0 })))
		return err_set(e, errno, "cannot read what %s printed", argv[0]);
	return 0;
}
