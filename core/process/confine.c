#include "core/process/confine.h"

#include <cap-ng.h>
#include <errno.h>
#include <jansson.h>
#include <netinet/in.h>
#include <pwd.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "core/digest.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/process/helper_user.h"

#define PINNED_FDS 16384

/* clang-format off */
static const int basic_calls[] = {
	SCMP_SYS(brk), SCMP_SYS(munmap), SCMP_SYS(mremap), SCMP_SYS(madvise), SCMP_SYS(futex),
	SCMP_SYS(write), SCMP_SYS(fstat), SCMP_SYS(newfstatat),
	SCMP_SYS(clock_gettime), SCMP_SYS(clock_nanosleep), SCMP_SYS(restart_syscall),
	SCMP_SYS(rt_sigprocmask), SCMP_SYS(rt_sigreturn), SCMP_SYS(exit), SCMP_SYS(exit_group),
	/* A thread that was created just before the filter starts under it. */
	SCMP_SYS(rseq), SCMP_SYS(set_robust_list),
#ifdef __SANITIZE_ADDRESS__
	SCMP_SYS(getpid), SCMP_SYS(gettid), SCMP_SYS(sigaltstack), SCMP_SYS(sched_yield),
	SCMP_SYS(sched_getaffinity), SCMP_SYS(ioctl), SCMP_SYS(readlink), SCMP_SYS(pipe2),
#endif
	CONFINE_END,
};
/* clang-format on */

int confine_check_capabilities(bool contained, struct err *e)
{
	static const struct {
		unsigned int number;
		const char *name;
		const char *use;
	} needed[] = {
		{ CAP_NET_RAW, "CAP_NET_RAW", "capture packets" },
		{ CAP_SETUID, "CAP_SETUID", "run the recorder as another user" },
		{ CAP_SETGID, "CAP_SETGID", "run the recorder in another group" },
		{ CAP_SETPCAP, "CAP_SETPCAP", "take the recorder's capabilities away" },
		{ CAP_KILL, "CAP_KILL", "end a recorder that hangs" },
		{ CAP_NET_ADMIN, "CAP_NET_ADMIN", "install the policy" },
	};

	if (capng_get_caps_process() < 0)
		return err_set(e, errno, "cannot read this process's capabilities");
	for (size_t i = 0; i < ARRAY_LEN(needed); i++) {
		if ((contained || needed[i].number != CAP_NET_ADMIN) &&
		    !capng_have_capability(CAPNG_EFFECTIVE, needed[i].number))
			return err_set(e, 0, "%s is missing, and is needed to %s; run as root",
				       needed[i].name, needed[i].use);
	}
	return 0;
}

static int change_user(bool own_id, struct err *e)
{
	const struct passwd *user = getpwnam("tapwitness");

	if (!user)
		user = getpwnam("nobody");
	if (!user || user->pw_uid == 0)
		return err_set(e, 0,
			       "there is no unprivileged user tapwitness or nobody; create one");
	uid_t uid = user->pw_uid;

	if (own_id && helper_users_exist() && helper_user_of_child(&uid, e) < 0)
		return -1;
	capng_clear(CAPNG_SELECT_BOTH);
	const int step = capng_change_id((int)uid, (int)user->pw_gid,
					 CAPNG_DROP_SUPP_GRP | CAPNG_CLEAR_BOUNDING);

	if (step < 0 || geteuid() != uid || capng_get_caps_process() < 0 ||
	    capng_have_capabilities(CAPNG_SELECT_BOTH) != CAPNG_NONE)
		return err_set(e, errno, "cannot drop privileges (libcap-ng step %d)", -step);
	return 0;
}

static int drop_privileges(bool own_id, struct err *e)
{
	const bool ordinary = getuid() != 0 && geteuid() != 0 && capng_get_caps_process() == 0 &&
			      capng_have_capabilities(CAPNG_SELECT_CAPS) == CAPNG_NONE;

	if (!ordinary && change_user(own_id, e) < 0)
		return -1;
	/* Other processes of the same user must not attach. */
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
		return err_set(e, errno, "cannot lock the dropped privileges");
	return 0;
}

int confine_drop_privileges(struct err *e)
{
	return drop_privileges(false, e);
}

/* Only TCP and UDP: MPTCP, for one, sends from sockets that have no owner for a rule to match. */
static int allow_family(scmp_filter_ctx filter, scmp_datum_t family)
{
	static const scmp_datum_t kinds[][2] = { { SOCK_STREAM, 0 },
						 { SOCK_STREAM, IPPROTO_TCP },
						 { SOCK_DGRAM, 0 },
						 { SOCK_DGRAM, IPPROTO_UDP } };
	const scmp_datum_t type_bits = ~(scmp_datum_t)(SOCK_NONBLOCK | SOCK_CLOEXEC);
	int result = 0;

	for (size_t i = 0; i < ARRAY_LEN(kinds) && result == 0; i++) {
		const struct scmp_arg_cmp tests[] = {
			{ 0, SCMP_CMP_EQ, family },
			{ 1, SCMP_CMP_MASKED_EQ, type_bits, kinds[i][0] },
			{ 2, SCMP_CMP_EQ, kinds[i][1] },
		};

		result = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket),
						ARRAY_LEN(tests), tests);
	}
	return result;
}

static int allow(scmp_filter_ctx filter, const int *calls)
{
	int result = 0;

	for (size_t i = 0; calls[i] != CONFINE_END && result == 0; i++) {
		if (calls[i] != CONFINE_INTERNET_SOCKETS)
			result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, calls[i], 0);
		else if ((result = allow_family(filter, AF_INET)) == 0)
			result = allow_family(filter, AF_INET6);
	}
	return result;
}

static int build(scmp_filter_ctx filter, const int *calls, int closable)
{
	const struct scmp_arg_cmp not_pinned = { 0, SCMP_CMP_LT, (scmp_datum_t)closable };
	const struct scmp_arg_cmp not_executable = {
		.arg = 2, .op = SCMP_CMP_MASKED_EQ, .datum_a = PROT_EXEC, .datum_b = 0
	};
	int result;

	if ((result = seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1)) < 0 ||
	    (result = allow(filter, basic_calls)) < 0 || (result = allow(filter, calls)) < 0 ||
	    (result = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, SCMP_SYS(close),
					     closable ? 1 : 0, &not_pinned)) < 0 ||
	    (result = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, SCMP_SYS(mmap), 1,
					     &not_executable)) < 0 ||
	    (result = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, SCMP_SYS(mprotect), 1,
					     &not_executable)) < 0)
		return result;
	/* glibc's allocator looks at /proc now and then, and takes no for an answer. */
	return seccomp_rule_add(filter, SCMP_ACT_ERRNO(EACCES), SCMP_SYS(openat), 0);
}

/* Only descriptors below closable can be closed, unless it is 0. */
static int load_filter(const int *calls, int closable, struct err *e)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_KILL_PROCESS);
	int result = filter ? build(filter, calls, closable) : -ENOSYS;

	if (result == 0)
		result = seccomp_load(filter);
	seccomp_release(filter);
	return result < 0 ? err_set(e, -result, "cannot load the seccomp filter") : 0;
}

/* Moves them to the highest numbers that the process can have, and returns the first of those. */
static int pin(int first, int count, struct err *e)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
		return err_set(e, errno, "cannot read the limit on open files");
	limit.rlim_cur = limit.rlim_max = limit.rlim_max < PINNED_FDS ? limit.rlim_max : PINNED_FDS;
	const int pinned = (int)limit.rlim_max - count;

	if (setrlimit(RLIMIT_NOFILE, &limit) < 0)
		return err_set(e, errno, "cannot set the limit on open files");
	for (int i = 0; i < count; i++) {
		if (dup2(first + i, pinned + i) < 0 || close(first + i) < 0)
			return err_set(e, errno, "cannot move a descriptor");
	}
	return pinned;
}

static int run_in_stages(const struct confined_program *program, struct err *e)
{
	const int pinned =
		program->pinned_count ? pin(program->first_pinned, program->pinned_count, e) : 0;

	if (pinned < 0 || drop_privileges(true, e) < 0)
		return -1;
	/* Only now, since a change of user clears it. */
	if (prctl(PR_SET_PDEATHSIG, program->orphan_signal, 0, 0, 0) < 0)
		return err_set(e, errno, "cannot tie a helper to its parent");
	if ((program->prepare && program->prepare(e) < 0) ||
	    load_filter(program->calls, pinned, e) < 0)
		return -1;
	return program->run(e);
}

void confine_and_run(const struct confined_program *program)
{
	sigset_t blocked;
	struct err e;

	/* At shutdown every process gets SIGTERM; the supervisor then ends this one cleanly. */
	sigemptyset(&blocked);
	sigaddset(&blocked, SIGTERM);
	sigaddset(&blocked, SIGINT);
	sigaddset(&blocked, SIGHUP);
	sigaddset(&blocked, SIGXFSZ);
	sigprocmask(SIG_SETMASK, &blocked, NULL);
	prctl(PR_SET_NAME, program->name, 0, 0, 0);
	/* These read files on first use: OpenSSL's configuration, the time zone, a hash's seed. */
	digest_of("", 0);
	tzset();
	json_object_seed(0);
	_exit(run_in_stages(program, &e) < 0 ? (int)log_error(&e) : STATUS_OK);
}
