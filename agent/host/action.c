#include "agent/host/action.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/host/netns.h"
#include "agent/host/systemd.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/words.h"
#include "evidence/spool.h"

/* A hook's own PATH is whatever its hypervisor had, so the usual places always follow it. */
#define USUAL_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

char *action_find_program(const char *name)
{
	scoped_free char *folders =
		text_format("%s:" USUAL_PATH, getenv("PATH") ? getenv("PATH") : "");

	if (name[0] == '/')
		return access(name, X_OK) == 0 ? text_copy(name) : NULL;
	for (char *rest = folders; rest && !strchr(name, '/');) {
		const char *folder = strsep(&rest, ":");
		char *path = io_absolute(folder, name);

		if (folder[0] == '/' && access(path, X_OK) == 0)
			return path;
		free(path);
	}
	return NULL;
}

int action_check(const char *setting, const char *command, struct err *e)
{
	scoped_names struct names words = { 0 };

	if (!command)
		return 0;
	if (words_split(command, &words, e) < 0)
		return err_wrap(e, "%s", setting);
	scoped_free char *program = action_find_program(words.items[0]);

	return program ? 0
		       : err_usage(e, "%s: there is no program '%s'; give its absolute path",
				   setting, words.items[0]);
}

static int leave_caller(void)
{
	const int null = open("/dev/null", O_RDWR);
	sigset_t none;

	sigemptyset(&none);
	if (null < 0 || netns_return() < 0 || dup2(null, STDIN_FILENO) < 0 ||
	    dup2(null, STDOUT_FILENO) < 0 || dup2(null, STDERR_FILENO) < 0)
		return -1;
	closefrom(STDERR_FILENO + 1);
	return sigprocmask(SIG_SETMASK, &none, NULL);
}

static int run_program(const struct names *argv, bool prepared)
{
	scoped_free char *program = action_find_program(argv->items[0]);
	scoped_free char **arguments = memcpy(mem_zeroed(argv->count + 1, sizeof(char *)),
					      argv->items, argv->count * sizeof(char *));
	int status;

	errno = ENOENT;
	const pid_t child = program ? fork() : -1;

	if (child == 0) {
		if (prepared || leave_caller() == 0)
			execv(program, arguments);
		_exit(127);
	}
	return child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0 ? -1 : status;
}

int action_run(const struct names *argv)
{
	return run_program(argv, false);
}

static void build_argv(struct names *argv, const struct names *words, const char *name,
		       const char *last)
{
	for (size_t i = 0; i < words->count; i++) {
		scoped_free char *word = i ? text_replace(words->items[i], "{name}", name)
					   : action_find_program(words->items[0]);

		names_add(argv, word ? word : words->items[0]);
	}
	if (last)
		names_add(argv, last);
}

/* In a unit of its own it is outside the run's sandbox, and does not end with the run. */
static void start_in_unit(const char *setting, const struct names *command)
{
	scoped_names struct names argv = { 0 };
	struct run_id id;
	struct err e;

	if (spool_new_id(&id, &e) < 0) {
		log_error(&e);
		return;
	}
	scoped_free char *unit = text_format("tapwitness-%s-%s", setting, id.text);

	systemd_run_argv(&argv, unit, (const char *const[]){ NULL }, command);
	if (action_run(&argv) != 0)
		log_line("systemd-run could not start %s", setting);
}

/* A middle process waits, so that a command which outlives the run is still reported. */
void action_detach(const char *what, const struct names *argv, const char *name)
{
	const pid_t child = fork();

	if (child != 0) {
		if (child < 0)
			log_line("cannot start %s: %s", what, strerror(errno));
		else
			TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
		return;
	}
	if (setsid() < 0 || leave_caller() < 0 || chdir("/") < 0 || fork() != 0)
		_exit(STATUS_OK);
	log_to_syslog(name);
	const int status = run_program(argv, true);

	if (status != 0)
		log_line("%s (%s) failed with wait status %d", what, argv->items[0], status);
	_exit(STATUS_OK);
}

void action_start(const char *setting, const char *command, const char *name, const char *last)
{
	scoped_names struct names words = { 0 };
	scoped_names struct names argv = { 0 };
	struct err e;

	if (!command || !*command)
		return;
	if (words_split(command, &words, &e) < 0) {
		log_error(&e);
		return;
	}
	build_argv(&argv, &words, name, last);
	if (!argv.count)
		return;
	if (systemd_is_hosting())
		start_in_unit(setting, &argv);
	else
		action_detach(setting, &argv, name);
}
