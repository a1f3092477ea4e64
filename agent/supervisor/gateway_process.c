#include "agent/supervisor/gateway_process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/process/message.h"
#include "core/socket_address.h"
#include "core/text.h"
#include "evidence/layout.h"
#include "firewall/host_prefixes.h"
#include "gateway/gateway_config.h"

#define ANSWER_TIMEOUT (5 * SECOND)
/* Loading long lists takes time of its own. */
#define TIME_PER_CONFIG_BYTE (2 * SECOND / (int64_t)MIB)
#define RESTART_INTERVAL SECOND

static void list_guests(const struct spec *spec, enum ip_family family, struct prefixes *guests)
{
	for (const struct nic_spec *nic = spec->nics; nic < spec->nics + spec->nic_count; nic++) {
		for (size_t i = 0; i < nic->ips.count; i++) {
			if (nic->ips.items[i].family == family)
				prefixes_add(guests, prefix_single(&nic->ips.items[i]));
		}
	}
}

static bool is_on_host(const struct prefixes *host, const struct prefix *single)
{
	for (size_t i = 0; i < host->count; i++) {
		if (prefix_compare(&host->items[i], single) == 0)
			return true;
	}
	return false;
}

int gateway_process_check(const struct policy *policy, const struct spec *spec, struct err *e)
{
	const struct prefix listen = prefix_single(&policy->gateway);
	const struct address_text address = ip_format(&policy->gateway);
	scoped_prefixes struct prefixes host = { 0 };

	if (listen.base.family == IP_V6 && !policy->ipv6)
		return err_as(e, STATUS_USAGE, "listen = %s needs ipv6 = on", address.text);
	/* A NIC with no address could claim another guest's, and use that one's gateway. */
	for (const struct nic_spec *nic = spec->nics; nic < spec->nics + spec->nic_count; nic++) {
		if (!nic_spec_has_address(nic, listen.base.family))
			return err_as(
				e, STATUS_USAGE,
				"mode = controlled needs the guest's IPv%c address on %s; add "
				"ip=ADDRESS to that interface, or ip = ADDRESS to its [guest] "
				"section",
				listen.base.family == IP_V4 ? '4' : '6', nic->name);
	}
	if (host_prefixes(&host, e) < 0)
		return -1;
	if (!is_on_host(&host, &listen))
		return err_as(
			e, STATUS_USAGE,
			"the gateway's address %s is not on this host; add it with 'ip address "
			"add %s/%u dev BRIDGE', or change listen in [gateway]",
			address.text, address.text, listen.base.family == IP_V4 ? 24 : 64);
	return 0;
}

static int open_socket(struct gateway_process *k, const struct ip *address, size_t which,
		       struct err *e)
{
	struct socket_address at = socket_address_of(address, 0);
	const int type = which == SOCKET_DNS_UDP ? SOCK_DGRAM : SOCK_STREAM;
	const int fd = k->fds[which] =
		socket(at.any.sa_family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0 || bind(fd, &at.any, at.len) < 0 || getsockname(fd, &at.any, &at.len) < 0 ||
	    (type == SOCK_STREAM && listen(fd, SOMAXCONN) < 0))
		return err_set(e, errno, "the gateway cannot listen on %s",
			       ip_format(address).text);
	k->ports[which] = socket_address_port(&at);
	return 0;
}

static int open_usage(struct gateway_process *k, struct err *e)
{
	const int fd = k->fds[GATEWAY_FD_USAGE] =
		memfd_create("tally", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	/* Sealed, since a gateway that cut it short would kill whoever reads it. */
	if (fd < 0 || ftruncate(fd, sizeof(*k->usage)) < 0 ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
		return err_set(e, errno, "cannot share memory with the gateway");
	void *usage = mmap(NULL, sizeof(*k->usage), PROT_READ, MAP_SHARED, fd, 0);

	if (usage == MAP_FAILED)
		return err_set(e, errno, "cannot share memory with the gateway");
	k->usage = usage;
	return 0;
}

/* Also cuts off what a dead gateway left of its last line. */
static int open_log(struct bundle *bundle, bool expected)
{
	const int64_t now = clock_wall();

	if (expected && faccessat(bundle->dir, BUNDLE_GATEWAY_LOG, F_OK, 0) < 0)
		bundle_gap(bundle, &(struct gap){ GAP_FILE_CHANGED, BUNDLE_GATEWAY_LOG, now, now, 1,
						  UNIT_FILES, false });

	scoped_fd int fd = bundle_open_file(bundle, BUNDLE_GATEWAY_LOG, O_APPEND);

	return fd < 0 || io_trim_to_line(fd) < 0 ? -1 : io_take(&fd);
}

static int spawn(struct gateway_process *k, struct err *e)
{
	int ends[2];

	io_close(&k->orders);
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
		return err_set(e, errno, "cannot start the gateway");
	k->orders = ends[0];
	scoped_fd int theirs = ends[1];
	scoped_fd int log = open_log(k->bundle, k->down_since != 0);
	int fds[GATEWAY_FDS];

	if (log < 0 || lseek(k->fds[GATEWAY_FD_CONFIG], 0, SEEK_SET) < 0)
		return err_set(e, errno, "cannot give the gateway its policy and its log");
	memcpy(fds, k->fds, sizeof(fds));
	fds[GATEWAY_FD_ORDERS] = theirs;
	fds[GATEWAY_FD_LOG] = log;
	return role_spawn(&k->process, ROLE_GATEWAY, k->guest_name, fds, GATEWAY_FDS, e);
}

/* Waits for a message, or with 0 for the end of them. */
static bool hears(const struct gateway_process *k, char awaited)
{
	struct stat config;
	const int64_t size = fstat(k->fds[GATEWAY_FD_CONFIG], &config) < 0 ? 0 : config.st_size;
	const int64_t deadline = clock_steady() + ANSWER_TIMEOUT + size * TIME_PER_CONFIG_BYTE;
	struct pollfd orders = { k->orders, POLLIN, 0 };

	while (clock_steady() < deadline && poll(&orders, 1, clock_poll_timeout(deadline)) > 0) {
		char message = 0;

		if (message_receive(k->orders, &message, 1, NULL) <= 0 || message == awaited)
			return message == awaited;
	}
	return false;
}

/* Returns its wait status. */
static int put_down(const struct gateway_process *k, bool by_force)
{
	int status = 0;

	if (by_force)
		kill(k->process.pid, SIGKILL);
	TEMP_FAILURE_RETRY(waitpid(k->process.pid, &status, 0));
	return status;
}

static int launch(struct gateway_process *k, struct err *e)
{
	if (spawn(k, e) < 0)
		return -1;
	if (hears(k, GATEWAY_READY))
		return 0;
	role_ended(&k->process, put_down(k, true), e);
	return err_wrap(e, "the gateway did not start");
}

int gateway_process_start(struct gateway_process *k, const struct policy *policy,
			  const struct policy_source *source, const struct prefixes *host,
			  const struct spec *spec, const struct run_lock *lock,
			  struct bundle *bundle, struct err *e)
{
	*k = (struct gateway_process){
		.bundle = bundle, .guest_name = spec->name, .orders = -1, .counted_at = clock_wall()
	};
	for (size_t i = 0; i < GATEWAY_FDS; i++)
		k->fds[i] = -1;
	if (gateway_process_check(policy, spec, e) < 0 || open_usage(k, e) < 0 ||
	    (k->fds[GATEWAY_FD_LOCK] = run_lock_for_writer(lock, e)) < 0)
		return -1;
	for (size_t i = 0; i < GATEWAY_SOCKETS; i++) {
		if (open_socket(k, &policy->gateway, i, e) < 0)
			return -1;
	}
	list_guests(spec, policy->gateway.family, &k->guests);
	gateway_process_configure(k, source, host);
	if (launch(k, e) < 0)
		return -1;
	bundle_event(bundle, "gateway_started",
		     json_build("{ss si si si}", "listen", ip_format(&policy->gateway).text,
				"dns_udp_port", k->ports[SOCKET_DNS_UDP], "dns_tcp_port",
				k->ports[SOCKET_DNS_TCP], "proxy_port", k->ports[SOCKET_PROXY]));
	return 0;
}

int gateway_process_check_reload(const struct gateway_process *k, const struct policy *old,
				 const struct policy *new, struct err *e)
{
	scoped_free char *before = names_join(&old->gateway_settings.upstreams);
	scoped_free char *after = names_join(&new->gateway_settings.upstreams);

	if (new->mode != MODE_CONTROLLED)
		return 0;
	if (!k->bundle || old->mode != MODE_CONTROLLED)
		return err_as(e, STATUS_USAGE,
			      "a run cannot change to mode = controlled; start a new one");
	if (!ip_equal(&old->gateway, &new->gateway) || !text_equal(before, after))
		return err_as(e, STATUS_USAGE,
			      "listen and upstream cannot change during a run; start a new one");
	return 0;
}

static void note_down(struct gateway_process *k, struct bundle *bundle)
{
	const int64_t now = clock_wall();

	k->down_since = k->down_since ? k->down_since : now;
	bundle_gap(bundle, &(struct gap){ GAP_GATEWAY_DOWN, BUNDLE_GATEWAY_LOG, k->down_since, now,
					  0, UNIT_EVENTS, true });
	k->down_since = now;
}

static void note_death(struct gateway_process *k, struct bundle *bundle, int wait_status)
{
	struct err why;

	role_ended(&k->process, wait_status, &why);
	log_line("the gateway died: %s", why.text);
	bundle_event(bundle, "gateway_died", json_build("{so}", "reason", json_text(why.text)));
	note_down(k, bundle);
}

static bool order(const struct gateway_process *k, char message, int fd)
{
	return fd >= 0 && message_send(k->orders, &message, 1, fd) == 0 && hears(k, message);
}

void gateway_process_configure(struct gateway_process *k, const struct policy_source *source,
			       const struct prefixes *host)
{
	if (!k->bundle)
		return;
	io_close(&k->fds[GATEWAY_FD_CONFIG]);
	k->fds[GATEWAY_FD_CONFIG] = gateway_config_write(source, host, &k->guests);
	if (k->process.pid && !order(k, GATEWAY_NEW_CONFIG, k->fds[GATEWAY_FD_CONFIG]))
		note_death(k, k->bundle, put_down(k, true));
}

bool gateway_process_reaped(struct gateway_process *k, pid_t pid, int wait_status)
{
	if (pid != k->process.pid)
		return false;
	note_death(k, k->bundle, wait_status);
	return true;
}

static void count_unlogged(struct gateway_process *k, struct bundle *bundle)
{
	const uint64_t unlogged = k->usage ? k->usage->unlogged : 0;
	const int64_t now = clock_wall();

	if (unlogged > k->unlogged)
		bundle_gap(bundle,
			   &(struct gap){ GAP_GATEWAY_LOG, BUNDLE_GATEWAY_LOG, k->counted_at, now,
					  unlogged - k->unlogged, UNIT_EVENTS, false });
	k->unlogged = unlogged;
	k->counted_at = now;
}

void gateway_process_advance(struct gateway_process *k)
{
	struct err e;

	if (!k->bundle || k->stopped)
		return;
	count_unlogged(k, k->bundle);
	if (k->process.pid || clock_steady() < k->restart_at)
		return;
	const int result = launch(k, &e);

	k->restart_at = clock_steady() + RESTART_INTERVAL;
	note_down(k, k->bundle);
	if (result < 0) {
		log_error(&e);
		return;
	}
	k->down_since = 0;
	bundle_event(k->bundle, "gateway_restarted", NULL);
}

/* The last that is done for a log that nobody writes any more. */
static void settle(struct gateway_process *k, struct bundle *bundle)
{
	scoped_fd int log = open_log(bundle, true);

	if (log < 0)
		log_line("cannot tidy the end of " BUNDLE_GATEWAY_LOG ": %s", strerror(errno));
	count_unlogged(k, bundle);
	if (k->down_since)
		note_down(k, bundle);
}

void gateway_process_roll(struct gateway_process *k, struct bundle *previous)
{
	if (!k->bundle || k->stopped)
		return;
	scoped_fd int log = open_log(k->bundle, false);

	if (k->process.pid && !order(k, GATEWAY_NEW_LOG, log))
		note_death(k, previous, put_down(k, true));
	settle(k, previous);
}

void gateway_process_stop(struct gateway_process *k)
{
	struct err unused;

	if (!k->bundle || k->stopped)
		return;
	k->stopped = true;
	if (k->process.pid) {
		const bool heard = shutdown(k->orders, SHUT_WR) == 0 && hears(k, 0);
		const int status = put_down(k, !heard);

		if (status)
			note_death(k, k->bundle, status);
		else
			role_ended(&k->process, status, &unused);
	}
	if (k->usage)
		settle(k, k->bundle);
}

void gateway_process_close(struct gateway_process *k)
{
	struct err unused;

	if (!k->bundle)
		return;
	if (k->process.pid)
		role_ended(&k->process, put_down(k, true), &unused);
	for (size_t i = 0; i < GATEWAY_FDS; i++)
		io_close(&k->fds[i]);
	io_close(&k->orders);
	if (k->usage)
		munmap(k->usage, sizeof(*k->usage));
	prefixes_free(&k->guests);
	*k = (struct gateway_process){ 0 };
}
