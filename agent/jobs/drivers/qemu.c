/*
 * QEMU as the job's own child, which dies with the job. It starts as a user of its own in an empty
 * network namespace, so everything that it may touch is opened here and handed over.
 */
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/host/secrets.h"
#include "agent/jobs/disks/sample_disk.h"
#include "agent/jobs/drivers/own_guest.h"
#include "agent/jobs/drivers/tap.h"
#include "agent/jobs/slot/tool.h"
#include "core/mem.h"
#include "core/process/helper_user.h"
#include "core/text.h"

#define PROGRAM "qemu-system-x86_64"
#define NOBODY 65534
#define BOOT_FILE_MAX GIB
#define LOG_MAX (64 * MIB)

printf_like(3, 4) static void add_option(struct job_guest *g, const char *option, const char *fmt,
					 ...)
{
	char value[2 * INI_LINE_MAX];

	FORMAT_INTO(value, fmt);
	names_add(&g->qemu.argv, option);
	names_add(&g->qemu.argv, value);
}

/* Takes over fd for QEMU, and returns it. */
static int hand_over(struct job_guest *g, int fd)
{
	if (fd >= 0)
		APPEND(g->qemu.fds, g->qemu.fd_count, fd);
	return fd;
}

/* Adds the block node NAME-file, for a descriptor that it takes over. */
static int add_file(struct job_guest *g, const char *name, int fd, struct err *e)
{
	if (hand_over(g, fd) < 0)
		return err_set(e, errno, "cannot open the guest's %s disk", name);
	add_option(g, "-add-fd", "fd=%d,set=%d", fd, fd);
	/* No disk outlives the job, so none needs to reach the host's. */
	add_option(g, "-blockdev",
		   "driver=file,node-name=%s-file,filename=/dev/fdset/%d,read-only=%s,locking=off,"
		   "cache.no-flush=on",
		   name, fd, (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY ? "on" : "off");
	return 0;
}

static int add_disks(struct job_guest *g, struct err *e)
{
	const int dir = g->slot->lock.dir;

	if (add_file(g, "image", fcntl(g->image.fd, F_DUPFD_CLOEXEC, 0), e) < 0 ||
	    add_file(g, "overlay", openat(dir, SLOT_OVERLAY, O_RDWR | O_CLOEXEC), e) < 0 ||
	    add_file(g, "sample", openat(dir, SLOT_SAMPLE, O_RDONLY | O_CLOEXEC), e) < 0 ||
	    add_file(g, "results", openat(dir, SLOT_RESULTS, O_RDWR | O_CLOEXEC), e) < 0)
		return -1;
	add_option(g, "-blockdev", "driver=%s,node-name=image,file=image-file,read-only=on",
		   g->image.format);
	add_option(g, "-blockdev",
		   "driver=qcow2,node-name=overlay,file=overlay-file,backing=image");
	add_option(g, "-blockdev", "driver=raw,node-name=results,file=results-file");
	add_option(g, "-device", "virtio-blk-pci,drive=overlay,bootindex=1");
	add_option(g, "-device", "virtio-blk-pci,drive=sample-file,serial=" SAMPLE_DISK_SERIAL);
	add_option(g, "-device", "virtio-blk-pci,drive=results,serial=" RESULTS_DISK_SERIAL);
	return 0;
}

/* As a copy in memory, since QEMU opens these by name and its user may not. */
static int add_boot_file(struct job_guest *g, const char *option, const char *path, struct err *e)
{
	scoped_fd int source = open(path, O_RDONLY | O_CLOEXEC);
	size_t len;
	scoped_free char *data = source < 0 ? NULL : io_slurp(source, BOOT_FILE_MAX, &len);
	const int fd = hand_over(g, data ? io_memory_file(data, len) : -1);

	if (fd < 0)
		return err_set(e, errno, "cannot read %s", path);
	add_option(g, option, "/proc/self/fd/%d", fd);
	return 0;
}

static int add_boot(struct job_guest *g, struct err *e)
{
	const struct job_profile *p = g->profile;

	/* Boot loaders take a screen for granted. */
	if (!p->kernel) {
		add_option(g, "-device", "VGA");
		return 0;
	}
	if (p->cmdline)
		add_option(g, "-append", "%s", p->cmdline);
	if (p->initrd && add_boot_file(g, "-initrd", p->initrd, e) < 0)
		return -1;
	return add_boot_file(g, "-kernel", p->kernel, e);
}

/*
 * The recorder connects before QEMU starts, and QEMU takes that connection before its guest runs.
 */
static int add_console(struct job_guest *g, struct err *e)
{
	struct sockaddr_un address = { AF_UNIX };
	scoped_free char *path = slot_path(g->slot, SLOT_SERIAL);
	const int fd = hand_over(g, socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));

	/* By way of the open folder, which fits however long its path is. */
	TEXT_PUT(address.sun_path, "/proc/self/fd/%d/" SLOT_SERIAL, g->slot->lock.dir);
	if (fd < 0 || fchmod(fd, 0600) < 0 ||
	    bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, 1) < 0)
		return err_set(e, errno, "cannot listen on %s", path);
	add_option(g, "-chardev", "socket,id=console,fd=%d,server=on,wait=on", fd);
	add_option(g, "-serial", "chardev:console");
	return hook_add_serial(&g->hook, path, e);
}

static int add_nic(struct job_guest *g, struct err *e)
{
	const struct job_nic nic = job_nic_of(g->slot);
	const int fd = hand_over(g, job_tap_open(g->slot, e));

	if (fd < 0)
		return -1;
	add_option(g, "-netdev", "tap,id=net,fd=%d", fd);
	add_option(g, "-device", "virtio-net-pci,netdev=net,romfile=,mac=%s", nic.mac);
	return hook_add_nic(&g->hook, nic.link, nic.mac, NULL, &(struct names){ 0 }, e);
}

static void add_machine(struct job_guest *g)
{
	const struct job_profile *p = g->profile;

	for (const char *const *word =
		     ARGV(PROGRAM, "-nodefaults", "-no-user-config", "-no-reboot");
	     *word; word++)
		names_add(&g->qemu.argv, *word);
	add_option(g, "-sandbox",
		   "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny");
	add_option(g, "-display", "none");
	add_option(g, "-machine", "q35,accel=%s", p->accel == JOB_KVM ? "kvm" : "tcg");
	if (p->accel == JOB_KVM)
		add_option(g, "-cpu", "host");
	add_option(g, "-m", "%" PRIu64, p->memory / MIB);
	add_option(g, "-smp", "%" PRIu64, p->cpus);
	add_option(g, "-device", "virtio-rng-pci");
}

static int prepare(struct job_guest *g, struct err *e)
{
	scoped_names struct names lines = { 0 };

	add_machine(g);
	if (own_guest_prepare(g, e) < 0 ||
	    hook_begin(&g->hook, g->run_config, "qemu", g->slot->name, e) < 0 ||
	    add_disks(g, e) < 0 || add_boot(g, e) < 0 || add_console(g, e) < 0 || add_nic(g, e) < 0)
		return -1;
	for (size_t i = 0; i < g->qemu.argv.count; i++) {
		const char *word = g->qemu.argv.items[i];

		names_format(&lines, "%s\n",
			     i && text_equal(g->qemu.argv.items[i - 1], "-append") &&
					     may_be_secret(word)
				     ? SECRET_REMOVED
				     : word);
	}
	scoped_free char *definition = names_join(&lines);

	hook_set_definition(&g->hook, "guest.argv", definition);
	return 0;
}

static int leave_host(const struct job_guest *g, uid_t user, pid_t parent)
{
	struct stat kvm;
	const bool needs_group =
		g->profile->accel == JOB_KVM && stat("/dev/kvm", &kvm) == 0 && kvm.st_gid;
	const gid_t group = needs_group ? kvm.st_gid : NOBODY;

	if (close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC) < 0)
		return -1;
	for (size_t i = 0; i < g->qemu.fd_count; i++) {
		if (fcntl(g->qemu.fds[i], F_SETFD, 0) < 0)
			return -1;
	}
	if (setsid() < 0 || chdir("/") < 0 || clearenv() != 0 || unshare(CLONE_NEWNET) < 0 ||
	    setgroups(0, NULL) < 0 || setresgid(group, group, group) < 0 ||
	    setresuid(user, user, user) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
		return -1;
	/* Only now, since a change of user clears it. */
	return prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) < 0 || getppid() != parent ? -1 : 0;
}

static void release(struct job_guest *g)
{
	for (size_t i = 0; i < g->qemu.fd_count; i++)
		close(g->qemu.fds[i]);
	free(g->qemu.fds);
	g->qemu.fds = NULL;
	g->qemu.fd_count = 0;
	names_free(&g->qemu.argv);
}

static int start(struct job_guest *g, struct err *e)
{
	scoped_free const char **argv = mem_zeroed(g->qemu.argv.count + 1, sizeof(*argv));
	const pid_t parent = getpid();
	uid_t user = NOBODY;

	for (size_t i = 0; i < g->qemu.argv.count; i++)
		argv[i] = g->qemu.argv.items[i];
	/* The bundle has the whole command line in a file of its own. */
	scoped_free char *program = tool_announce(g->slot, ARGV(PROGRAM, "..."), e);

	if (!program || (helper_users_exist() && helper_user_draw(&user, e) < 0))
		return -1;
	const pid_t pid = fork();

	if (pid == 0 && leave_host(g, user, parent) == 0)
		tool_exec(program, argv, g->slot->log, g->slot->log);
	if (pid == 0) {
		slot_log(g->slot, "cannot give up privileges: %s", strerror(errno));
		_exit(STATUS_FAILURE);
	}
	if (pid < 0)
		return err_set(e, errno, "cannot run " PROGRAM);
	g->qemu.pid = pid;
	release(g);
	return 0;
}

static int poll_guest(struct job_guest *g, struct err *e)
{
	int status = 0;
	const pid_t ended = waitpid(g->qemu.pid, &status, WNOHANG);

	/* A guest can make QEMU complain without end. */
	if (lseek(g->slot->log, 0, SEEK_END) > (off_t)LOG_MAX && ftruncate(g->slot->log, 0) == 0)
		slot_log(g->slot, "(the log was emptied at %s)", units_format_size(LOG_MAX).text);
	if (ended == 0)
		return 1;
	g->qemu.pid = 0;
	if (ended < 0)
		return err_set(e, errno, "cannot wait for " PROGRAM);
	return status ? tool_explain(g->slot, PROGRAM, status, e) : own_guest_check_end(g, e);
}

static int stop(struct job_guest *g, struct err *e)
{
	const pid_t pid = g->qemu.pid;

	release(g);
	g->qemu.pid = 0;
	if (pid && (kill(pid, SIGKILL) < 0 || TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0)) < 0))
		return err_set(e, errno, "cannot end " PROGRAM);
	return 0;
}

const struct driver qemu_driver = { NULL, prepare, start, poll_guest, stop, own_guest_clean };
