#include <errno.h>
#include <fcntl.h>
#include <linux/if_packet.h>
#include <sched.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/doctor/doctor.h"
#include "agent/doctor/saved_ruleset.h"
#include "agent/host/facts.h"
#include "agent/supervisor/capture_mode.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/process/confine.h"
#include "core/process/forked_step.h"
#include "core/text.h"
#include "core/units.h"
#include "evidence/key.h"
#include "firewall/kernel/enforcer.h"

static void try_rules(struct doctor *d)
{
	char nothing[] = "";
	scoped_json json_t *resolved = json_build("{}");
	scoped_policy struct policy policy = { 0 };
	struct enforcer enforcer = { .nft = -1 };
	struct err e;
	const bool ready =
		policy_load(&policy, &(struct policy_source){ nothing, nothing, 0, resolved },
			    &(struct prefixes){ 0 }, &e) == 0 &&
		enforcer_open(&enforcer, &e) == 0;

	enforcer.guest = (struct guest){
		{ "tapwitness_doctor" }, { { { "lo" }, 1 } }, 1, enforcer.guest.hooks_by_name
	};
	if (!ready || enforcer_install(&enforcer, &policy, NULL, NULL, &e) < 0) {
		doctor_say(d, LEVEL_PROBLEM, "kernel",
			   "use Linux 6.1 or later, with nf_tables for the netdev family",
			   "no policy can be enforced: %s", e.text);
		enforcer_close(&enforcer);
		return;
	}
	doctor_say(d, enforcer.owned ? LEVEL_OK : LEVEL_NOTE, "kernel",
		   "Linux 6.9 has that; until then keep 'flush ruleset' out of reloads", "%s",
		   enforcer.owned
			   ? "the rules survive 'nft flush ruleset'"
			   : "fallback: a flush removes the rules, and they are installed again");
	doctor_say(d, enforcer.guest.hooks_by_name ? LEVEL_OK : LEVEL_NOTE, "kernel",
		   "Linux 6.16 has that; until then create Open vSwitch ports before the run", "%s",
		   enforcer.guest.hooks_by_name
			   ? "the rules can wait for a tap"
			   : "fallback: bridge and inet tables hold a future tap closed");
	enforcer_close(&enforcer);
}

static void try_inline(struct doctor *d)
{
	struct err e;

	if (capture_mode_try(&e) == 0) {
		doctor_say(d, LEVEL_OK, "capture", NULL, "this host can record in line");
		return;
	}
	d->inline_refusal = e;
	doctor_say(d, LEVEL_NOTE, "capture",
		   "use Linux 6.1 or later with BPF, tc and nft_fwd_netdev, outside any container",
		   "this host can only record passively: %s", e.text);
}

/* In a network namespace of its own, so that the host's rules are not touched. */
static void check_kernel(struct doctor *d)
{
	scoped_fd int home = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);

	if (prctl(PR_GET_SECCOMP) < 0)
		doctor_say(d, LEVEL_PROBLEM, "kernel", "use a kernel with CONFIG_SECCOMP_FILTER",
			   "there is no seccomp to confine the recorder with");
	if (home < 0 || unshare(CLONE_NEWNET) < 0) {
		err_as(&d->inline_refusal, STATUS_LATER,
		       "cannot make a network namespace to try the rules in: %s", strerror(errno));
		doctor_say(d, LEVEL_UNKNOWN, "kernel", "run this as root", "%s",
			   d->inline_refusal.text);
		return;
	}

	scoped_fd int ring = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);

	if (ring < 0 ||
	    setsockopt(ring, SOL_PACKET, PACKET_VERSION, &(int){ TPACKET_V3 }, sizeof(int)) < 0)
		doctor_say(d, LEVEL_PROBLEM, "kernel", "use a kernel with CONFIG_PACKET, as root",
			   "packets cannot be captured: %s", strerror(errno));
	try_rules(d);
	try_inline(d);
	if (setns(home, CLONE_NEWNET) < 0)
		doctor_say(d, LEVEL_UNKNOWN, "kernel", "run this as root on the host",
			   "cannot return to the host's network, so what follows does not see it");
}

static void check_space(struct doctor *d)
{
	scoped_free char *path = text_format("%s/evidence", d->spool->path);
	scoped_spec struct spec spec;
	struct statvfs disk = { 0 };
	struct err e;

	spec_init(&spec);
	while (statvfs(path, &disk) < 0 && strlen(path) > 1)
		strrchr(path, '/')[strrchr(path, '/') == path] = '\0';
	if (config_apply(d->config, "", &spec, &e) < 0)
		return;

	const uint64_t room = (uint64_t)disk.f_bavail * disk.f_frsize;
	const uint64_t floor = spec_floor(&spec, (uint64_t)disk.f_blocks * disk.f_frsize);

	if (disk.f_flag & ST_RDONLY)
		doctor_say(d, LEVEL_PROBLEM, "space", "mount it for writing, or give --state",
			   "%s is read-only", path);
	else
		doctor_say(d,
			   room < floor                      ? LEVEL_PROBLEM
			   : room - floor < spec.max_packets ? LEVEL_NOTE
							     : LEVEL_OK,
			   "space",
			   "make room, run 'tapwitness cleanup', or lower min_free and max_packets",
			   "%s is free in %s; a run leaves %s, and may write %s",
			   units_format_size(room).text, path, units_format_size(floor).text,
			   units_format_size(spec.max_packets).text);
}

struct private_key {
	const char *path;
	struct {
		struct digest fingerprint;
		struct err error;
	} found;
};

/* In a child, since OpenSSL leaves traces in memory, and doctor may go on to the store. */
static int read_private_key(void *context, struct err *e)
{
	struct private_key *reading = context;
	scoped_key EVP_PKEY *key = key_load_private(reading->path, &reading->found.error);

	(void)e;
	if (key)
		reading->found.fingerprint = key_fingerprint(key);
	return key ? STATUS_OK : STATUS_FAILURE;
}

static void check_key(struct doctor *d)
{
	scoped_free char *private_path = key_private_path(d->spool);
	scoped_free char *public_path = key_public_path(d->spool);
	struct stat st;
	struct err e;

	if (stat(private_path, &st) < 0) {
		const bool lost = errno != ENOENT || access(public_path, F_OK) == 0;

		doctor_say(d, lost ? LEVEL_PROBLEM : LEVEL_NOTE, "key",
			   lost ? "restore it, or rename host.pub to keep trusting it"
				: "the first run makes one; copy host.pub to wherever bundles are "
				  "checked",
			   "there is no %s", private_path);
		return;
	}

	struct private_key reading = { private_path };
	const int status = forked_step_run(read_private_key, &reading, &reading.found,
					   sizeof(reading.found), &e);

	if (status == STATUS_FAILURE)
		e = reading.found.error;
	else if (status > 0)
		err_set(&e, 0, "cannot read the key %s", private_path);
	scoped_key EVP_PKEY *public = status == STATUS_OK ? key_load_public(public_path, &e) : NULL;

	if (!public)
		doctor_say(d, e.code == EACCES ? LEVEL_UNKNOWN : LEVEL_PROBLEM, "key",
			   "run this as root, or restore the pair from a backup", "%s", e.text);
	else if (!text_equal(reading.found.fingerprint.hex, key_fingerprint(public).hex))
		doctor_say(d, LEVEL_PROBLEM, "key", "restore the pair from a backup",
			   "host.pub is not the public half of host.key");
	else
		doctor_say(d, st.st_mode & 077 ? LEVEL_PROBLEM : LEVEL_OK, "key",
			   "chmod 600 it, and replace it if anyone may have read it",
			   "host.key (%.16s) %s", key_fingerprint(public).hex,
			   st.st_mode & 077 ? "is open to other users"
					    : "is private, and matches host.pub");
}

static void check_clock(struct doctor *d)
{
	scoped_free char *mark = text_format("%s/last-sealed", d->spool->path);
	scoped_json json_t *facts = facts_clock();
	const bool synchronized = json_get_flag(facts, "synchronized");
	struct stat st;

	if (stat(mark, &st) == 0 && clock_of(st.st_mtim) > clock_wall() + MINUTE)
		doctor_say(d, LEVEL_PROBLEM, "clock", "set the time; run ids and expiry go by it",
			   "the last seal lies in the future, at %s",
			   clock_format_brief(clock_of(st.st_mtim)).text);
	else
		doctor_say(d, synchronized ? LEVEL_OK : LEVEL_NOTE, "clock",
			   "run an NTP client; bundles record this, and a store refuses 15 minutes "
			   "of skew",
			   "it is %ssynchronized", synchronized ? "" : "not ");
}

/* Returns 1 for yes, 0 for no, and -1 if systemctl cannot be run. */
static int ask_systemd(const char *question, const char *unit)
{
	scoped_names struct names argv = { 0 };
	const char *const words[] = { "systemctl", question, "--quiet", unit };
	int status = 0;
	pid_t pid;

	for (size_t i = 0; i < ARRAY_LEN(words); i++)
		names_add(&argv, words[i]);
	APPEND(argv.items, argv.count, NULL);
	if (posix_spawnp(&pid, words[0], NULL, NULL, argv.items, environ) != 0 ||
	    waitpid(pid, &status, 0) < 0)
		return -1;
	return status == 0;
}

static void check_unit(struct doctor *d, const char *unit)
{
	const int enabled = ask_systemd("is-enabled", unit);
	const int active = enabled > 0 ? ask_systemd("is-active", unit) : enabled;
	scoped_free char *remedy = text_format("systemctl enable --now %s", unit);

	if (active > 0)
		doctor_say(d, LEVEL_OK, "timers", NULL, "%s is enabled", unit);
	else
		doctor_say(d, active < 0 ? LEVEL_UNKNOWN : LEVEL_PROBLEM, "timers", remedy,
			   "%s is not %s", unit, enabled > 0 ? "started" : "enabled");
}

static void check_timers(struct doctor *d)
{
	if (access("/run/systemd/system", F_OK) < 0) {
		doctor_say(d, LEVEL_NOTE, "timers",
			   "run 'tapwitness cleanup' and 'tapwitness upload' from cron",
			   "systemd is not running");
		return;
	}
	check_unit(d, "tapwitness-cleanup.timer");
	/* Without a store, whatever needs an index makes it. The upload unit cannot. */
	if (d->config->store.endpoint) {
		check_unit(d, "tapwitness-index.timer");
		check_unit(d, "tapwitness-index.path");
	}
	if (d->config->store.endpoint || d->config->timestamp.url) {
		check_unit(d, "tapwitness-upload.timer");
		check_unit(d, "tapwitness-upload.path");
	}
	if (d->config->notify.url) {
		check_unit(d, "tapwitness-notify.timer");
		check_unit(d, "tapwitness-notify.path");
	}
}

void doctor_check_host(struct doctor *d)
{
	struct err e;
	const bool capable = confine_check_capabilities(true, &e) == 0;

	doctor_say(d, capable ? LEVEL_OK : LEVEL_PROBLEM, "capabilities",
		   "run tapwitness as root, outside any container", "%s",
		   capable ? "all that a run needs" : e.text);
	check_kernel(d);
	doctor_check_saved_ruleset(d);
	check_space(d);
	check_key(d);
	check_clock(d);
	check_timers(d);
}
