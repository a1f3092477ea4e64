#include "upload/s3/sandbox.h"

#include <cap-ng.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "core/digest.h"
#include "core/mem.h"
#include "core/process/confine.h"

#define WRITES (O_ACCMODE | O_CREAT | O_TRUNC)
#define SET_ID (S_ISUID | S_ISGID)
#define LOW_HALF UINT32_MAX

/* A call that is allowed if each of these arguments, under its mask, has its value. */
struct rule {
	int call;
	struct {
		unsigned int index;
		uint32_t mask; /* 0 for no condition */
		uint32_t value;
	} arguments[2];
};

/* clang-format off */
#define ANY(name) { SCMP_SYS(name) }
#define WITH(name, index, value) { SCMP_SYS(name), { { index, LOW_HALF, value } } }

static const struct rule common_rules[] = {
	ANY(brk), ANY(mmap), ANY(munmap), ANY(mremap), ANY(mprotect), ANY(madvise), ANY(futex),
	ANY(rseq), ANY(set_robust_list), ANY(sched_yield), ANY(sched_getaffinity),
	ANY(rt_sigaction), ANY(rt_sigprocmask), ANY(rt_sigreturn), ANY(sigaltstack),
	ANY(restart_syscall), ANY(exit), ANY(exit_group),
	ANY(clock_gettime), ANY(clock_nanosleep), ANY(gettimeofday), ANY(time), ANY(getrandom),
	ANY(getpid), ANY(gettid), ANY(getuid), ANY(geteuid), ANY(getgid), ANY(getegid), ANY(uname),
	ANY(sysinfo), ANY(getcwd),
	ANY(read), ANY(pread64), ANY(write), ANY(writev), ANY(lseek), ANY(close), ANY(getdents64),
	ANY(stat), ANY(lstat), ANY(fstat), ANY(newfstatat), ANY(statx), ANY(readlink),
	ANY(readlinkat), ANY(access), ANY(faccessat), ANY(faccessat2),
	ANY(poll), ANY(ppoll), ANY(sendto), ANY(sendmsg), ANY(recvfrom), ANY(recvmsg),
	ANY(setsockopt), ANY(shutdown),
	{ SCMP_SYS(openat), { { 2, WRITES, O_RDONLY } } },
	{ SCMP_SYS(clone), { { 0, CLONE_THREAD, CLONE_THREAD } } },
	/* A socket for datagrams could send to any address. */
	{ SCMP_SYS(socketpair), { { 1, ~(uint32_t)(SOCK_CLOEXEC | SOCK_NONBLOCK), SOCK_STREAM } } },
	/* Not F_SETOWN, which signals, nor TIOCSTI, which types. */
	WITH(fcntl, 1, F_GETFD), WITH(fcntl, 1, F_SETFD), WITH(fcntl, 1, F_GETFL),
	WITH(fcntl, 1, F_SETFL), WITH(ioctl, 1, TCGETS),
#ifdef __SANITIZE_ADDRESS__
	/* The search for leaks, at the exit. */
	ANY(clone), ANY(ptrace), ANY(prctl), ANY(wait4), ANY(getppid), ANY(getdents), ANY(pipe2),
	{ SCMP_SYS(open), { { 1, WRITES, O_RDONLY } } },
#endif
};

static const struct rule worker_rules[] = {
	WITH(socket, 0, AF_INET), WITH(socket, 0, AF_INET6), ANY(connect), ANY(getsockopt),
	ANY(getsockname), ANY(getpeername), ANY(sendmmsg), ANY(pipe2), ANY(eventfd2),
	WITH(ioctl, 1, SIOCOUTQ), WITH(ioctl, 1, FIONREAD), WITH(ioctl, 1, FIONBIO),
};

static const struct rule verb_rules[] = { ANY(wait4) };

static const struct rule file_rules[] = {
	/* Before Linux 6.2, Landlock lets a file that is opened for reading be truncated. */
	{ SCMP_SYS(openat), { { 2, O_ACCMODE, O_WRONLY }, { 3, SET_ID, 0 } } },
	{ SCMP_SYS(openat), { { 2, O_ACCMODE, O_RDWR }, { 3, SET_ID, 0 } } },
	ANY(pwrite64), ANY(ftruncate), ANY(fallocate), ANY(fsync), ANY(fdatasync), ANY(flock),
	WITH(fcntl, 1, F_OFD_GETLK),
	ANY(mkdir), ANY(mkdirat), ANY(unlink), ANY(unlinkat), ANY(renameat), ANY(renameat2),
};
/* clang-format on */

static int allow(scmp_filter_ctx filter, const struct rule *rules, size_t count)
{
	int result = 0;

	for (const struct rule *rule = rules; rule < rules + count && result == 0; rule++) {
		struct scmp_arg_cmp conditions[ARRAY_LEN(rule->arguments)];
		unsigned int n = 0;

		for (; n < ARRAY_LEN(conditions) && rule->arguments[n].mask; n++)
			conditions[n] =
				(struct scmp_arg_cmp){ rule->arguments[n].index, SCMP_CMP_MASKED_EQ,
						       rule->arguments[n].mask,
						       rule->arguments[n].value };
		result = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, rule->call, n, conditions);
	}
	return result;
}

/* Landlock does not guard modes. New files have theirs from the start, so these two do nothing. */
static int ignore_modes(scmp_filter_ctx filter)
{
	const int result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), SCMP_SYS(fchmod), 0);

	return result < 0 ? result
			  : seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), SCMP_SYS(fchmodat), 0);
}

static int build(scmp_filter_ctx filter, const struct rule *rules, size_t count, bool writes)
{
	const struct rule signal_itself = WITH(tgkill, 0, (uint32_t)getpid());
	int result;

	if ((result = seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1)) < 0 ||
	    (result = allow(filter, common_rules, ARRAY_LEN(common_rules))) < 0 ||
	    (result = allow(filter, rules, count)) < 0 ||
	    (result = allow(filter, &signal_itself, 1)) < 0)
		return result;
	if (writes && ((result = allow(filter, file_rules, ARRAY_LEN(file_rules))) < 0 ||
		       (result = ignore_modes(filter)) < 0))
		return result;
	/* Its flags cannot be seen, and glibc then falls back on clone. */
	return seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0);
}

/* Other calls fail and do not kill, since libcurl and the resolver try what they can do without. */
static int load_filter(const struct rule *rules, size_t count, bool writes, struct err *e)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
	int result = filter ? build(filter, rules, count, writes) : -ENOSYS;

	if (result == 0)
		result = seccomp_load(filter);
	seccomp_release(filter);
	return result < 0 ? err_set(e, -result, "cannot load the seccomp filter") : 0;
}

static int drop_user(struct err *e)
{
	if (confine_drop_privileges(e) < 0)
		return err_wrap(e, "root needs CAP_SETUID, CAP_SETGID and CAP_SETPCAP to talk to "
				   "the store as another user");
#ifdef __SANITIZE_ADDRESS__
	prctl(PR_SET_DUMPABLE, 1, 0, 0, 0);
#endif
	return 0;
}

int sandbox_enter_worker(struct err *e)
{
	if (drop_user(e) < 0)
		return -1;
	/* Only now, since a change of user clears it. */
	if (prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) < 0)
		return err_set(e, errno, "cannot tie a helper to its parent");
	return load_filter(worker_rules, ARRAY_LEN(worker_rules), false, e);
}

/* What is left lets root fetch into a user's folder, and lets its death end the worker. */
static int drop_capabilities(struct err *e)
{
	static const unsigned int useful[] = { CAP_DAC_OVERRIDE, CAP_KILL };
	bool has[ARRAY_LEN(useful)];

	if (capng_get_caps_process() < 0)
		return err_set(e, errno, "cannot read this process's capabilities");
	for (size_t i = 0; i < ARRAY_LEN(useful); i++)
		has[i] = capng_have_capability(CAPNG_EFFECTIVE, useful[i]);
	capng_clear(CAPNG_SELECT_CAPS);
	for (size_t i = 0; i < ARRAY_LEN(useful); i++) {
		if (has[i])
			capng_update(CAPNG_ADD, CAPNG_EFFECTIVE | CAPNG_PERMITTED, useful[i]);
	}
	if (capng_apply(CAPNG_SELECT_CAPS) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
		return err_set(e, errno, "cannot drop capabilities");
	return 0;
}

int sandbox_enter_verb(const struct file_access *access, struct err *e)
{
	/* These read files on first use: OpenSSL's configuration, and the time zone. */
	digest_of("", 0);
	tzset();
	if (!access && drop_user(e) < 0)
		return -1;
	if (access && (drop_capabilities(e) < 0 || file_access_enforce(access, e) < 0))
		return -1;
	return load_filter(verb_rules, ARRAY_LEN(verb_rules), access, e);
}
