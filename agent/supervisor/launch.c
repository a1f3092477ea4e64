#include "agent/supervisor/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/host/action.h"
#include "agent/host/rules_record.h"
#include "agent/host/systemd.h"
#include "agent/supervisor/client.h"
#include "agent/supervisor/launch_recovery.h"
#include "agent/supervisor/launch_unit.h"
#include "agent/supervisor/supervisor.h"
#include "core/json.h"
#include "core/log.h"
#include "core/process/confine.h"

#define REPORT_FD 3

static int prepare(const struct spool *spool, const struct spec *spec, struct err *e)
{
	if (confine_check_capabilities(spec->policy, e) < 0 ||
	    action_check("on_deadline", spec->on_deadline, e) < 0 ||
	    action_check("on_sealed", spec->on_sealed, e) < 0 || spool_prepare(spool, e) < 0 ||
	    rules_record_release_taps(spool, spec, e) < 0)
		return -1;
	/* Not once armed, when a supervisor in this process must be free to bind its taps. */
	launch_recovery(spool, spec->name);
	return 0;
}

static void warn_of_limits(const json_t *manifest)
{
	const json_t *policy = json_object_get(manifest, "policy");

	json_each_item(json_object_get(policy, "unchecked"), i, line)
		log_line("%s", json_string_value(line));
	policy_record_log_warnings(manifest);
}

int launch_here(const struct spool *spool, struct spec *spec, char *const *command,
		struct outcome *outcome, struct err *e)
{
	struct run *run =
		prepare(spool, spec, e) < 0 ? NULL : supervisor_arm(spool, spec, command, e);

	if (!run)
		return -1;
	warn_of_limits(run->bundle.manifest);
	log_line("%s is armed%s", spec->name, spec->policy ? "" : ", and only observes");
	return supervisor_run(run, outcome, e);
}

static int detach_from_caller(int report)
{
	const int kept = fcntl(report, F_DUPFD, REPORT_FD + 1);
	const int null = open("/dev/null", O_RDWR);

	if (kept < 0 || null < 0 || dup2(null, STDIN_FILENO) < 0 || dup2(null, STDOUT_FILENO) < 0 ||
	    dup2(null, STDERR_FILENO) < 0 || dup3(kept, REPORT_FD, O_CLOEXEC) < 0)
		return -1;
	closefrom(REPORT_FD + 1);
	return chdir("/");
}

/* Tells the caller an error, or once armed, what the manifest says of the policy's limits. */
static enum status supervise(const struct spool *spool, struct spec *spec)
{
	struct err e = { 0 };

	log_to_syslog(spec->name);
	struct run *run = supervisor_arm(spool, spec, NULL, &e);
	const json_t *policy = run ? json_object_get(run->bundle.manifest, "policy") : NULL;
	scoped_json json_t *report =
		run ? json_build("{s{sO? sO?}}", "policy", "unchecked",
				 json_object_get(policy, "unchecked"), "warnings",
				 json_object_get(policy, "warnings"))
		    : json_of_error(&e);

	if (control_send(REPORT_FD, report, -1) < 0)
		log_line("whoever started this run did not wait for it");
	close(REPORT_FD);
	return run ? supervisor_run_logged(run) : log_error(&e);
}

static int launch_forked(const struct spool *spool, struct spec *spec, struct err *e)
{
	int ends[2];
	if (fflush(NULL) != 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return err_set(e, errno, "cannot start a supervisor");
	scoped_fd int ours = ends[0];
	scoped_fd int theirs = ends[1];
	const pid_t child = fork();

	if (child < 0)
		return err_set(e, errno, "cannot start a supervisor");
	/* A session of its own, and a second fork so that it can never gain a terminal. */
	if (child == 0 && (setsid() < 0 || fork() != 0 || detach_from_caller(theirs) < 0))
		_exit(STATUS_OK);
	if (child == 0)
		exit((int)supervise(spool, spec));
	io_close(&theirs);
	TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
	scoped_json json_t *report = control_receive(ours, NULL);

	if (!report)
		return err_set(e, 0, "the supervisor died before it was armed; see the system log");
	warn_of_limits(report);
	return json_to_error(report, e) ? -1 : 0;
}

int launch_detached(const struct spool *spool, struct spec *spec, struct err *e)
{
	if (prepare(spool, spec, e) < 0)
		return -1;
	if (!systemd_can_host(spool->path))
		return launch_forked(spool, spec, e);
	if (launch_in_unit(spool, spec, e) < 0)
		return -1;
	scoped_json json_t *status =
		spec->policy ? client_status(spool, spec->name, CLIENT_TIMEOUT, e) : NULL;

	warn_of_limits(status);
	return 0;
}
