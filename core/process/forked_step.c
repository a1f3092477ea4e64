#include "core/process/forked_step.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/log.h"

struct step_with_result {
	forked_step *step;
	void *context;
	const void *result;
	void *shared;
	size_t size;
};

pid_t forked_step_start(forked_step *step, void *context, int orphan_signal, struct err *e)
{
	const pid_t parent = getpid();

	(void)signal(SIGCHLD, SIG_DFL);
	(void)fflush(stdout);

	const pid_t pid = fork();

	if (pid != 0)
		return pid < 0 ? err_set(e, errno, "cannot run a child process") : pid;
	if (prctl(PR_SET_PDEATHSIG, orphan_signal, 0, 0, 0) < 0 || getppid() != parent)
		_exit(STATUS_FAILURE);
	int status = step(context, e);

	if (status >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
		status = err_set(e, errno, "cannot write the output");
	exit(status < 0 ? (int)log_error(e) : status);
}

static int run_and_share(void *context, struct err *e)
{
	const struct step_with_result *s = context;
	const int status = s->step(s->context, e);

	if (s->size)
		memcpy(s->shared, s->result, s->size);
	return status;
}

static int await_exit(pid_t pid, struct err *e)
{
	int status;

	if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
		return err_set(e, errno, "cannot run a child process");
	if (!WIFEXITED(status))
		return err_set(e, 0, "a child process died of signal %d", WTERMSIG(status));
	return WEXITSTATUS(status);
}

int forked_step_run(forked_step *step, void *context, void *result, size_t size, struct err *e)
{
	char *shared =
		mmap(NULL, size + 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct step_with_result s = { step, context, result, shared, size };

	if (shared == MAP_FAILED)
		return err_set(e, errno, "cannot run a child process");
	const pid_t pid = forked_step_start(run_and_share, &s, SIGKILL, e);
	const int status = pid < 0 ? -1 : await_exit(pid, e);

	if (size && status >= 0)
		memcpy(result, shared, size);
	munmap(shared, size + 1);
	return status;
}

struct step_with_error {
	forked_step *step;
	void *context;
	struct err error;
};

static int keep_error(void *context, struct err *e)
{
	struct step_with_error *s = context;

	(void)e;
	return s->step(s->context, &s->error) < 0 ? STATUS_FAILURE : STATUS_OK;
}

int forked_step_call(forked_step *step, void *context, struct err *e)
{
	struct step_with_error s = { step, context };
	const int status = forked_step_run(keep_error, &s, &s.error, sizeof(s.error), e);

	if (status <= 0)
		return status;
	if (status != STATUS_FAILURE || !s.error.text[0])
		return err_set(e, 0, "a child process ended with status %d", status);
	const enum status asked = s.error.status;

	err_as(e, asked > STATUS_OK && asked <= STATUS_LATER ? asked : STATUS_FAILURE, "%.*s",
	       (int)sizeof(s.error.text) - 1, s.error.text);
	e->code = s.error.code;
	return -1;
}
