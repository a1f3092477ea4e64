#include "agent/host/command.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/host/netns.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"

/* A process stuck in the kernel outlasts SIGKILL, and must not keep the bundle open. */
#define GIVE_UP_AFTER (10 * SECOND)

__attribute__((noreturn)) static void become(char *const *argv, int report)
{
	sigset_t none;

	sigemptyset(&none);
	/* A session, not just a group: a background group that touched the terminal would stop. */
	if (netns_return() == 0 && sigprocmask(SIG_SETMASK, &none, NULL) == 0 && setsid() >= 0 &&
	    prctl(PR_SET_PDEATHSIG, SIGTERM, 0, 0, 0) == 0 &&
	    dup2(STDERR_FILENO, STDOUT_FILENO) >= 0)
		execvp(argv[0], argv);
	const int cause = errno;

	_exit(io_write(report, &cause, sizeof(cause)) < 0 ? 126 : 127);
}

int command_start(struct command *command, struct err *e)
{
	int ends[2];
	int cause;

	/* Its orphans come to us, so that the group can be seen to empty. */
	if (prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) < 0 || pipe2(ends, O_CLOEXEC) < 0)
		return err_set(e, errno, "cannot run %s", command->argv[0]);
	scoped_fd int reading = ends[0];
	scoped_fd int writing = ends[1];
	const pid_t pid = fork();

	if (pid < 0)
		return err_set(e, errno, "cannot run %s", command->argv[0]);
	if (pid == 0)
		become(command->argv, writing);
	command->group = pid;
	io_close(&writing);
	if (TEMP_FAILURE_RETRY(read(reading, &cause, sizeof(cause))) == sizeof(cause))
		return err_set(e, cause, "cannot run %s", command->argv[0]);
	return 0;
}

void command_reaped(struct command *command, pid_t pid, int wait_status)
{
	if (pid != command->group || command->exited)
		return;
	command->exited = true;
	command->wait_status = wait_status;
	if (WIFEXITED(wait_status) && WEXITSTATUS(wait_status))
		log_line("%s exited with status %d", command->argv[0], WEXITSTATUS(wait_status));
}

bool command_end(struct command *command, int64_t kill_after)
{
	const int64_t now = clock_steady();

	if (command->group && command->exited && kill(-command->group, 0) < 0)
		command->group = 0;
	if (!command->group)
		return true;
	if (!command->kill_at) {
		command->kill_at = now + kill_after;
		kill(-command->group, SIGTERM);
		kill(-command->group, SIGCONT);
	} else if (now >= command->kill_at && !command->killed) {
		command->killed = true;
		kill(-command->group, SIGKILL);
	}
	return now >= command->kill_at + GIVE_UP_AFTER;
}

json_t *command_describe(const struct command *command)
{
	const int status = command->wait_status;

	if (!command->argv)
		return json_null();
	json_t *argv = json_build("[]");

	for (char *const *argument = command->argv; *argument; argument++)
		json_push(argv, json_text(*argument));
	return json_build("{so so so}", "argv", argv, "exit_status",
			  command->exited && WIFEXITED(status) ? json_integer(WEXITSTATUS(status))
							       : json_null(),
			  "signal",
			  command->exited && WIFSIGNALED(status) ? json_integer(WTERMSIG(status))
								 : json_null());
}
