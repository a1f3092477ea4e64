#include "agent/supervisor/gateway_process.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/fsuid.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/process/helper_user.h"
#include "core/socket_address.h"
#include "core/text.h"
#include "evidence/layout.h"
#include "firewall/host_prefixes.h"
#include "gateway/dns/upstream.h"
#include "gateway/gateway_config.h"

#define ANSWER_TIMEOUT (5 * SECOND)
/* Loading long lists takes time of its own. */
#define TIME_PER_CONFIG_BYTE (2 * SECOND / (int64_t)MIB)
#define RESTART_INTERVAL SECOND

static void serve_nic(struct gateway_process *g, const struct nic_spec *nic)
{
	for (size_t i = 0; i < nic->ips.count; i++) {
		if (nic->ips.items[i].family == g->identity.listen.family)
			prefixes_add(&g->guests, prefix_single(&nic->ips.items[i]));
	}
	g->usage->learns |= nic_spec_learns_address(nic, g->identity.listen.family);
}

static bool is_on_host(const struct prefixes *host, const struct prefix *single)
{
	for (size_t i = 0; i < host->count; i++) {
		if (prefix_compare(&host->items[i], single) == 0)
			return true;
	}
	return false;
}

/* A NIC with no address could claim another guest's, and use that one's gateway. */
int gateway_process_check_nic(const struct policy *policy, const struct nic_spec *nic,
			      struct err *e)
{
	if (nic_spec_has_address(nic, policy->gateway.family))
		return 0;
	return err_usage(e,
			 "mode = controlled needs the guest's IPv%c address on %s; add ip=ADDRESS "
			 "to that interface, or ip = ADDRESS to its [guest] section",
			 policy->gateway.family == IP_V4 ? '4' : '6', nic->name);
}

int gateway_process_check(const struct policy *policy, const struct spec *spec, struct err *e)
{
	const struct prefix listen = prefix_single(&policy->gateway);
	const struct address_text address = ip_format(&policy->gateway);
	scoped_prefixes struct prefixes host = { 0 };

	if (listen.base.family == IP_V6 && !policy->ipv6)
		return err_usage(e, "listen = %s needs ipv6 = on", address.text);
	for (size_t i = 0; i < spec->nic_count; i++) {
		if (gateway_process_check_nic(policy, &spec->nics[i], e) < 0)
			return -1;
	}
	if (!helper_users_exist())
		return err_set(e, 0,
			       "mode = controlled gives its gateway a user id from %u up, and this "
			       "user namespace has none; run tapwitness outside the container",
			       HELPER_USER_FIRST);
	if (host_prefixes(&host, e) < 0)
		return -1;
	if (!is_on_host(&host, &listen))
		return err_usage(e,
				 "the gateway's address %s is not on this host; add it with 'ip "
				 "address add %s/%u dev BRIDGE', or change listen in [gateway]",
				 address.text, address.text, listen.base.family == IP_V4 ? 24 : 64);
	return 0;
}

/* nftables knows a socket by who made it, and the gateway could send anything from one of root's.
 */
static int make_socket_as(uid_t user, int family, int type)
{
	const uid_t own = (uid_t)setfsuid(user);
	const int fd = socket(family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	/* It never fails, but says what was in force. */
	if ((uid_t)setfsuid(own) == user || fd < 0)
		return fd;
	close(fd);
	errno = EPERM;
	return -1;
}

static int open_socket(struct gateway_process *g, const struct ip *address, size_t which,
		       struct err *e)
{
	struct socket_address at = socket_address_of(address, 0);
	const int type = which == SOCKET_DNS_UDP ? SOCK_DGRAM : SOCK_STREAM;
	const int fd = g->fds[which] = make_socket_as(g->identity.user, at.any.sa_family, type);

	if (fd < 0 || bind(fd, &at.any, at.len) < 0 || getsockname(fd, &at.any, &at.len) < 0 ||
	    (type == SOCK_STREAM && listen(fd, SOMAXCONN) < 0))
		return err_set(e, errno, "the gateway cannot listen on %s",
			       ip_format(address).text);
	g->identity.ports[which] = socket_address_port(&at);
	return 0;
}

/* For appending alone. It first cuts off what a dead gateway left of its last line. */
static int open_log(struct bundle *bundle, bool expected)
{
	const int64_t now = clock_wall();

	if (expected && faccessat(bundle->dir, BUNDLE_GATEWAY_LOG, F_OK, 0) < 0)
		BUNDLE_GAP(bundle, GAP_FILE_CHANGED, BUNDLE_GATEWAY_LOG, now, now, 1, UNIT_FILES,
			   false);

	scoped_fd int fd = bundle_open_file(bundle, BUNDLE_GATEWAY_LOG, 0);

	if (fd < 0 || io_trim_to_line(fd) < 0)
		return -1;
	/* One that could read it could also map it, and write anywhere. */
	return openat(bundle->dir, BUNDLE_GATEWAY_LOG,
		      O_WRONLY | O_APPEND | O_NOFOLLOW | O_CLOEXEC);
}

static void note_down(struct gateway_process *g, struct bundle *bundle)
{
	const int64_t now = clock_wall();

	g->down_since = g->down_since ? g->down_since : now;
	BUNDLE_GAP(bundle, GAP_GATEWAY_DOWN, BUNDLE_GATEWAY_LOG, g->down_since, now, 0, UNIT_EVENTS,
		   true);
	g->down_since = now;
}

static void count_unlogged(struct gateway_process *g, struct bundle *bundle)
{
	const uint64_t unlogged = g->usage ? g->usage->unlogged : 0;
	const int64_t now = clock_wall();

	if (unlogged > g->unlogged)
		BUNDLE_GAP(bundle, GAP_GATEWAY_LOG, BUNDLE_GATEWAY_LOG, g->counted_at, now,
			   unlogged - g->unlogged, UNIT_EVENTS, false);
	g->unlogged = unlogged;
	g->counted_at = now;
}

/* The last that is done for a log that nobody writes any more. */
static void settle(struct gateway_process *g, struct bundle *bundle)
{
	scoped_fd int log = open_log(bundle, true);

	if (log < 0)
		log_line("cannot tidy the end of " BUNDLE_GATEWAY_LOG ": %s", strerror(errno));
	count_unlogged(g, bundle);
	if (g->down_since)
		note_down(g, bundle);
}

static int64_t answer_timeout(const struct gateway_process *g)
{
	struct stat config;
	const int64_t size = fstat(g->fds[GATEWAY_FD_CONFIG], &config) < 0 ? 0 : config.st_size;

	return ANSWER_TIMEOUT + size * TIME_PER_CONFIG_BYTE;
}

/* A further request does not move the deadline, or a stream of them would hide a hang. */
static void expect_answer(struct gateway_process *g)
{
	if (g->answers_owed++ == 0)
		child_expect(&g->process, answer_timeout(g));
}

static void finish_roll(struct gateway_process *g)
{
	if (g->previous)
		settle(g, g->previous);
	g->previous = NULL;
}

static void note_ready(struct gateway_process *g)
{
	if (g->state == GATEWAY_STARTING) {
		bundle_event(g->bundle, "gateway_started",
			     json_build("{ss si si si}", "listen",
					ip_format(&g->identity.listen).text, "dns_udp_port",
					g->identity.ports[SOCKET_DNS_UDP], "dns_tcp_port",
					g->identity.ports[SOCKET_DNS_TCP], "proxy_port",
					g->identity.ports[SOCKET_PROXY]));
	} else {
		note_down(g, g->bundle);
		g->down_since = 0;
		bundle_event(g->bundle, "gateway_restarted", NULL);
	}
	g->state = GATEWAY_SERVING;
}

static bool on_answer(void *gateway, const char *data, size_t len)
{
	struct gateway_process *g = gateway;

	/* The last thing that a gateway which is stopping owes is its exit. */
	if (len != 1 || g->answers_owed <= (g->state == GATEWAY_STOPPING))
		return false;
	if (*data == GATEWAY_READY &&
	    (g->state == GATEWAY_STARTING || g->state == GATEWAY_RESTARTING))
		note_ready(g);
	child_expect(&g->process, --g->answers_owed ? answer_timeout(g) : NEVER);
	if (*data == GATEWAY_NEW_LOG || !g->answers_owed)
		finish_roll(g);
	return true;
}

static void note_death(struct gateway_process *g)
{
	struct bundle *bundle = g->previous ? g->previous : g->bundle;
	const char *why = g->process.end.text;

	log_line("the gateway died: %s", why);
	bundle_event(bundle, "gateway_died", json_build("{so}", "reason", json_text(why)));
	note_down(g, bundle);
}

static void on_gateway_exit(void *gateway)
{
	struct gateway_process *g = gateway;
	const enum gateway_process_state was = g->state;

	g->answers_owed = 0;
	if (was == GATEWAY_STARTING) {
		g->state = GATEWAY_FAILED;
		return;
	}
	if (was == GATEWAY_RESTARTING) {
		log_line("the gateway did not start: %s", g->process.end.text);
		g->restart_at = clock_steady() + RESTART_INTERVAL;
	} else if (was != GATEWAY_STOPPING || !g->process.succeeded) {
		note_death(g);
	}
	finish_roll(g);
	g->state = GATEWAY_DOWN;
	if (was == GATEWAY_STOPPING)
		gateway_process_stop(g);
}

static void write_config(struct gateway_process *g, const struct loaded_policy *loaded)
{
	io_close(&g->fds[GATEWAY_FD_CONFIG]);
	g->fds[GATEWAY_FD_CONFIG] =
		gateway_config_write(&loaded->source, &loaded->host, &g->guests, &g->identity);
	g->unwritten = NULL;
}

static int spawn(struct gateway_process *g, struct err *e)
{
	static const struct child_kind kind = { GATEWAY_VERB, "the gateway", 1, on_answer,
						on_gateway_exit };
	const struct child_launch launch = { &kind,           g,           g->guest_name,
					     g->fds,          GATEWAY_FDS, answer_timeout(g),
					     g->identity.user };

	g->fds[GATEWAY_FD_LOG] = open_log(g->bundle, g->down_since != 0);
	const int result =
		g->fds[GATEWAY_FD_LOG] < 0 || lseek(g->fds[GATEWAY_FD_CONFIG], 0, SEEK_SET) < 0
			? err_set(e, errno, "cannot give the gateway its policy and its log")
			: child_start(&g->process, g->loop, &launch, e);

	io_close(&g->fds[GATEWAY_FD_LOG]);
	g->answers_owed = result == 0;
	return result;
}

int gateway_process_start(struct gateway_process *g, const struct loaded_policy *loaded,
			  const struct inputs *inputs, const struct run_lock *lock, struct err *e)
{
	*g = (struct gateway_process){ GATEWAY_STARTING, inputs->bundle, .loop = inputs->loop };
	g->guest_name = inputs->spec->name;
	g->identity.listen = loaded->policy.gateway;
	g->counted_at = clock_wall();
	for (size_t i = 0; i < GATEWAY_FDS; i++)
		g->fds[i] = -1;
	if (gateway_process_check(&loaded->policy, inputs->spec, e) < 0 ||
	    helper_user_draw(&g->identity.user, e) < 0 ||
	    upstream_find(&loaded->policy.gateway_settings.upstreams, &g->identity, e) < 0 ||
	    (g->fds[GATEWAY_FD_LOCK] = run_lock_for_writer(lock, e)) < 0)
		return -1;
	g->usage = child_share_memory("tapwitness-usage", sizeof(*g->usage),
				      &g->fds[GATEWAY_FD_USAGE]);
	if (!g->usage)
		return err_set(e, errno, "cannot share memory with the gateway");
	for (size_t i = 0; i < GATEWAY_SOCKETS; i++) {
		if (open_socket(g, &g->identity.listen, i, e) < 0)
			return -1;
	}
	for (size_t i = 0; i < inputs->spec->nic_count; i++)
		serve_nic(g, &inputs->spec->nics[i]);
	gateway_process_configure(g, loaded);
	return spawn(g, e);
}

int gateway_process_check_reload(const struct gateway_process *g, const struct policy *old,
				 const struct policy *new, struct err *e)
{
	scoped_free char *before = names_join(&old->gateway_settings.upstreams);
	scoped_free char *after = names_join(&new->gateway_settings.upstreams);

	if (new->mode != MODE_CONTROLLED)
		return 0;
	if (g->state == GATEWAY_NONE || old->mode != MODE_CONTROLLED)
		return err_usage(e, "a run cannot change to mode = controlled; start a new one");
	if (!ip_equal(&old->gateway, &new->gateway) || !text_equal(before, after))
		return err_usage(e,
				 "listen and upstream cannot change during a run; start a new one");
	return 0;
}

/* A gateway that cannot be given the file must not go on with the old one. */
static void send_file(struct gateway_process *g, char message, int fd)
{
	if (!g->process.pid)
		return;
	expect_answer(g);
	if (fd < 0)
		child_kill(&g->process);
	else
		child_send(&g->process, 0, &message, 1, fd);
}

static bool is_wanted(const struct gateway_process *g)
{
	return g->state != GATEWAY_NONE && g->state < GATEWAY_STOPPING;
}

void gateway_process_configure(struct gateway_process *g, const struct loaded_policy *loaded)
{
	if (!is_wanted(g))
		return;
	write_config(g, loaded);
	send_file(g, GATEWAY_NEW_CONFIG, g->fds[GATEWAY_FD_CONFIG]);
}

void gateway_process_follow_host(struct gateway_process *g, const struct loaded_policy *loaded)
{
	if (!is_wanted(g))
		return;
	scoped_fd int host = gateway_config_write_host(&loaded->host);

	g->unwritten = loaded;
	send_file(g, GATEWAY_NEW_HOST, host);
}

void gateway_process_add_nic(struct gateway_process *g, const struct nic_spec *nic,
			     const struct loaded_policy *loaded)
{
	if (!is_wanted(g))
		return;
	serve_nic(g, nic);
	gateway_process_configure(g, loaded);
}

void gateway_process_serve_learned(struct gateway_process *g, size_t nic, const struct ip *address)
{
	uint32_t bytes;

	memcpy(&bytes, address->bytes, sizeof(bytes));
	if (g->usage)
		g->usage->learned[nic] = bytes;
}

uint64_t gateway_process_logged(const struct gateway_process *g)
{
	return g->usage ? g->usage->logged : 0;
}

void gateway_process_limit_log(struct gateway_process *g, uint64_t logged, uint64_t room)
{
	if (g->usage)
		g->usage->log_limit = room > UINT64_MAX - logged ? UINT64_MAX : logged + room;
}

void gateway_process_advance(struct gateway_process *g)
{
	struct err e;

	if (!is_wanted(g) || g->previous)
		return;
	count_unlogged(g, g->bundle);
	if (g->state != GATEWAY_DOWN || clock_steady() < g->restart_at)
		return;
	g->restart_at = clock_steady() + RESTART_INTERVAL;
	note_down(g, g->bundle);
	if (g->unwritten)
		write_config(g, g->unwritten);
	if (spawn(g, &e) < 0)
		log_error(&e);
	else
		g->state = GATEWAY_RESTARTING;
}

void gateway_process_roll(struct gateway_process *g, struct bundle *previous)
{
	if (!is_wanted(g))
		return;
	scoped_fd int log = open_log(g->bundle, false);

	if (g->down_since)
		note_down(g, previous);
	g->previous = previous;
	send_file(g, GATEWAY_NEW_LOG, log);
	if (!g->process.pid)
		finish_roll(g);
}

void gateway_process_stop(struct gateway_process *g)
{
	if (!is_wanted(g))
		return;
	g->state = g->process.pid ? GATEWAY_STOPPING : GATEWAY_STOPPED;
	if (g->process.pid) {
		expect_answer(g);
		child_hang_up(&g->process);
	} else if (g->usage) {
		settle(g, g->bundle);
	}
}

void gateway_process_close(struct gateway_process *g)
{
	if (g->state == GATEWAY_NONE)
		return;
	child_close(&g->process);
	for (size_t i = 0; i < GATEWAY_FDS; i++)
		io_close(&g->fds[i]);
	if (g->usage)
		munmap(g->usage, sizeof(*g->usage));
	prefixes_free(&g->guests);
	*g = (struct gateway_process){ 0 };
}
