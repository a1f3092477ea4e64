#include "agent/doctor/saved_ruleset.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <sched.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/buffer.h"
#include "core/text.h"
#include "core/units.h"
#include "firewall/compile/compiler.h"
#include "firewall/kernel/encode.h"
#include "firewall/kernel/enforcer.h"
#include "firewall/kernel/forward_check.h"
#include "firewall/kernel/install.h"
#include "firewall/kernel/snapshot.h"

#define CHECK "saved rules"
#define WITHOUT_OURS "sed '/^table [a-z]* " TABLE_PREFIX "/,/^}/d'"
#define SAVE_WITHOUT_OURS "save it with: nft list ruleset | " WITHOUT_OURS
#define TRIAL_TABLE TABLE_PREFIX "doctor"
#define TEXT_MAX (256 * MIB)
#define FILES_MAX 1000

/* Every kind of set and rule is in it. */
#define TRIAL_POLICY                                                                               \
	"[egress]\nmode = internet\nipv6 = on\ndhcp = 192.0.2.1\nresolver = 192.0.2.1\n"           \
	"rate_limit = 1MiB/s\nupload_quota = 1GiB\nallow = tcp 192.0.2.0/25:1000-9000\n"           \
	"[inbound]\nallow = tcp [2001:db8::]/61:1000-9000\nallow = tcp 192.0.2.1:22\n"

/* Returns what nft printed, if it succeeded. Otherwise e has its first complaint. */
static char *run_nft(const char *const words[2], const char *input, struct err *e)
{
	scoped_names struct names argv = { 0 };
	scoped_fd int in = io_memory_file(input, strlen(input));
	scoped_fd int out = io_memory_file("", 0);
	posix_spawn_file_actions_t files;
	int status = 0;
	pid_t pid = 0;

	names_add(&argv, "nft");
	names_add(&argv, words[0]);
	names_add(&argv, words[1]);
	APPEND(argv.items, argv.count, NULL);
	if (in < 0 || out < 0 || posix_spawn_file_actions_init(&files) != 0) {
		err_set(e, errno, "cannot run nft");
		return NULL;
	}
	int cause = posix_spawn_file_actions_adddup2(&files, in, STDIN_FILENO);

	for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO && !cause; fd++)
		cause = posix_spawn_file_actions_adddup2(&files, out, fd);
	if (!cause)
		cause = posix_spawnp(&pid, "nft", &files, NULL, argv.items, environ);
	posix_spawn_file_actions_destroy(&files);
	if (cause || waitpid(pid, &status, 0) < 0 || lseek(out, 0, SEEK_SET) < 0) {
		err_set(e, cause ? cause : errno, "cannot run nft");
		return NULL;
	}
	char *text = io_slurp(out, TEXT_MAX, NULL);

	if (!text) {
		err_set(e, errno, "cannot read what nft printed");
	} else if (status != 0) {
		const char *error = strstr(text, "Error: ") ? strstr(text, "Error: ") : text;

		err_set(e, 0, "%.*s", (int)strcspn(error, "\n"), error);
		free(text);
		return NULL;
	}
	return text;
}

/* flags is "-f", or "-cf" to change nothing. */
static int load(const char *flags, const char *text, struct err *e)
{
	scoped_free char *said = run_nft((const char *[]){ flags, "-" }, text, e);

	return said ? 0 : -1;
}

static int save_and_load(struct err *e)
{
	scoped_free char *saved = run_nft((const char *[]){ "list", "ruleset" }, "", e);

	return saved ? load("-f", saved, e) : -1;
}

/* A guest can put any protocol there, and nft lists it by whatever name /etc/protocols has. */
static int add_every_protocol(const struct enforcer *enforcer, struct err *e)
{
	const struct symbol set = flows_set(FLOWS_OUT, PROTOCOL_OTHER, IP_V4);
	const struct key key = key_of(IP4_TARGET, META_PROTOCOL, FIELD_NONE);
	struct element flows[UINT8_MAX + 1] = { 0 };
	scoped_batch struct batch batch = { 0 };

	for (size_t i = 0; i < ARRAY_LEN(flows); i++)
		flows[i].key[key_offset(&key, 1)] = (uint8_t)i;
	encode_elements(&batch, NFT_MSG_NEWSETELEM,
			&(struct place){ FAMILY_NETDEV, TRIAL_TABLE, set.text }, flows,
			ARRAY_LEN(flows), key_size(&key), FOR_DATAGRAMS * UINT64_C(1000));
	return batch_commit(&batch, enforcer->nft, e);
}

static int install_trial(struct enforcer *enforcer, struct err *e)
{
	char path[] = "";
	char text[] = TRIAL_POLICY;
	const int loopback = 1;
	scoped_json json_t *resolved = json_build("{}");
	scoped_policy struct policy policy = { 0 };

	if (policy_load(&policy, &(struct policy_source){ path, text, strlen(text), resolved },
			&(struct prefixes){ 0 }, e) < 0 ||
	    enforcer_open(enforcer, e) < 0)
		return -1;
	enforcer->guest.table = (struct table_name){ TRIAL_TABLE };
	enforcer->guest.egress_link = forward_check(enforcer->nft, ERR_IGNORED) == 0 ? loopback : 0;
	enforcer->guest.nics[enforcer->guest.nic_count++] =
		(struct guest_nic){ { .name = "lo", .has_mac = true, .ip_from_dhcp = true },
				    loopback };
	if (enforcer_install(enforcer, &policy, NULL, NULL, e) < 0 ||
	    add_every_protocol(enforcer, e) < 0 || enforcer_take_snapshot(enforcer, e) < 0)
		return -1;
	return enforcer_lease(enforcer, &loopback, 1, LEASE_MAX_MS, e);
}

/* The run's table must be as it was, and no other may be in force. */
static int check_harmless(const struct enforcer *enforcer, struct err *e)
{
	scoped_json json_t *now = snapshot_take(enforcer->nft, TRIAL_TABLE, e);
	scoped_names struct names in_force = { 0 };

	if (!now || install_list(enforcer->nft, FAMILY_NETDEV, TABLE_PREFIX, &in_force, e) < 0)
		return -1;
	if (in_force.count != 1 || !json_equal(now, enforcer->snapshot))
		return err_set(e, 0, "the saved tables come into force");
	return 0;
}

/* A kernel that cannot be asked is told of by another check. */
static bool has_earlier_tables(void)
{
	scoped_fd int nft = nft_open(ERR_IGNORED);

	return nft >= 0 && install_has_earlier(nft, ERR_IGNORED) > 0;
}

static void try_saving(struct doctor *d, struct enforcer *enforcer, bool has_earlier)
{
	struct err e;

	if (install_trial(enforcer, &e) < 0) {
		doctor_say(d, LEVEL_UNKNOWN, CHECK, "see what is said of the kernel",
			   "cannot install rules to try it with: %s", e.text);
		return;
	}
	const bool loads = save_and_load(&e) == 0 && check_harmless(enforcer, &e) == 0;

	if (!loads && e.code == ENOENT)
		doctor_say(d, LEVEL_OK, CHECK, NULL, "there is no nft to save a ruleset with");
	else if (!loads)
		doctor_say(d, LEVEL_NOTE, CHECK, SAVE_WITHOUT_OURS,
			   "with this nft, a ruleset that is saved with our tables in it may not "
			   "load, or may close a tap: %s",
			   e.text);
	else if (has_earlier)
		doctor_say(d, LEVEL_NOTE, CHECK, SAVE_WITHOUT_OURS,
			   "an earlier version's tables are in force, and a ruleset that is saved "
			   "with them does not load");
	else if (!enforcer->guest.hooks_by_name)
		doctor_say(
			d, LEVEL_NOTE, CHECK, SAVE_WITHOUT_OURS,
			"before Linux 6.16, a ruleset that is saved while a tap is contained or "
			"closed does not load without that tap, as at boot; a closed tap's table "
			"may stay after the tap has gone, until 'tapwitness cleanup'");
	else
		doctor_say(d, LEVEL_OK, CHECK, NULL,
			   "a ruleset that is saved with 'nft list ruleset' loads again");
}

static bool opens_our_table(const char *line)
{
	const char *name =
		text_starts(line, "table ") ? strchr(line + strlen("table "), ' ') : NULL;

	return name && text_starts(name + 1, TABLE_PREFIX);
}

static void add_matches(struct names *files, const char *pattern)
{
	/* nft's own search path. */
	scoped_free char *absolute = io_absolute("/etc", pattern);
	glob_t found;

	if (glob(absolute, 0, NULL, &found) != 0)
		return;
	for (size_t i = 0; i < found.gl_pathc && files->count < FILES_MAX; i++) {
		if (!names_has(files, found.gl_pathv[i]))
			names_add(files, found.gl_pathv[i]);
	}
	globfree(&found);
}

static void follow_include(struct names *files, char *line)
{
	char *rest = text_trim(line);

	if (!text_starts(rest, "include"))
		return;
	strsep(&rest, "\"");
	const char *pattern = strsep(&rest, "\"");

	if (pattern)
		add_matches(files, pattern);
}

/* Only our tables are tried: the host's own may need links that this namespace lacks. */
static void check_file(struct doctor *d, const char *path, struct names *files)
{
	scoped_fd int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	scoped_free char *text = fd < 0 ? NULL : io_slurp(fd, TEXT_MAX, NULL);
	scoped_buffer struct buffer ours = { 0 };
	bool inside = false;
	struct err e;

	if (!text && errno != EISDIR)
		doctor_say(d, LEVEL_UNKNOWN, CHECK, "run this as root", "cannot read %s: %s", path,
			   strerror(errno));
	for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
		inside |= opens_our_table(line);
		if (inside)
			buffer_format(&ours, "%s\n", line);
		inside &= line[0] != '}';
		follow_include(files, line);
	}
	if (!ours.len || load("-cf", ours.data, &e) == 0)
		return;
	scoped_free char *remedy = text_format("take them out: " WITHOUT_OURS " -i %s", path);

	doctor_say(d, e.code ? LEVEL_UNKNOWN : LEVEL_PROBLEM, CHECK, remedy,
		   "%s holds tables of ours that would keep all of it from loading at boot: %s",
		   path, e.text);
}

/* What nftables.service loads, on Debian and on Rocky. */
static void check_boot_files(struct doctor *d)
{
	scoped_names struct names files = { 0 };

	add_matches(&files, "/etc/nftables.conf");
	add_matches(&files, "/etc/sysconfig/nftables.conf");
	for (size_t i = 0; i < files.count; i++)
		check_file(d, files.items[i], &files);
}

void doctor_check_saved_ruleset(struct doctor *d)
{
	scoped_fd int home = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
	struct enforcer enforcer = { .nft = -1 };
	const bool has_earlier = has_earlier_tables();

	if (home < 0 || unshare(CLONE_NEWNET) < 0) {
		doctor_say(d, LEVEL_UNKNOWN, CHECK, "run this as root",
			   "cannot make a network namespace to try it in: %s", strerror(errno));
		return;
	}
	check_boot_files(d);
	try_saving(d, &enforcer, has_earlier);
	enforcer_close(&enforcer);
	if (setns(home, CLONE_NEWNET) < 0)
		doctor_say(d, LEVEL_UNKNOWN, CHECK, "run this as root on the host",
			   "cannot return to the host's network, so what follows does not see it");
}
