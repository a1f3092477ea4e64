#include "agent/supervisor/gateway_process.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/host/netns.h"
#include "agent/supervisor/gateway_check.h"
#include "agent/supervisor/gateway_files.h"
#include "agent/supervisor/gateway_network.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/process/helper_user.h"
#include "evidence/layout.h"
#include "gateway/dns/upstream.h"
#include "gateway/gateway_config.h"
#include "gateway/simulate/site_files.h"
#include "gateway/tls/host_root.h"
#include "gateway/tls/trust.h"

#define ANSWER_TIMEOUT (5 * SECOND)
/* Loading long lists takes time of its own. */
#define TIME_PER_CONFIG_BYTE (2 * SECOND / (int64_t)MIB)
#define RESTART_INTERVAL SECOND
#define PING_INTERVAL SECOND
/* Longer than for the rest, since it is asked in the midst of whatever load the guest makes. */
#define PING_TIMEOUT (8 * SECOND)
/* Half of an intermediate's life. */
#define RENEWAL_INTERVAL DAY
#define RENEWAL_RETRY (10 * MINUTE)

static int serve_nic(struct gateway_process *g, const struct nic_spec *nic,
		     const struct policy *policy, struct err *e)
{
	struct gateway_config *config = &g->config;

	for (size_t i = 0; i < nic->ips.count; i++) {
		if (nic->ips.items[i].family == g->identity.listen.family)
			prefixes_add(&config->guests, prefix_single(&nic->ips.items[i]));
	}
	g->usage->learns |= nic_spec_learns_address(nic, g->identity.listen.family);
	if (!policy_leases(policy) || config->lease_count == ARRAY_LEN(config->leases))
		return 0;
	if (gateway_find_lease(policy, nic, &config->leases[config->lease_count], e) < 0)
		return -1;
	config->lease_count++;
	return 0;
}

/* Into g->next, so that a reload which fails later changes nothing. */
static int prepare_certificates(struct gateway_process *g, const struct policy *policy,
				struct err *e)
{
	const struct gateway_settings *settings = &policy->gateway_settings;

	gateway_config_free(&g->next);
	if (!policy_has_gateway(policy))
		return 0;
	if (settings->upstream_ca_file &&
	    !(g->next.upstream_ca = tls_trust_read_file(settings->upstream_ca_file, e)))
		return -1;
	if (!gateway_inspects_any(settings))
		return 0;
	g->next.issuer = host_root_issue(g->bundle->spool, g->guest_name, settings, e);
	return g->next.issuer ? 0 : -1;
}

static void adopt_certificates(struct gateway_process *g)
{
	free(g->config.issuer);
	free(g->config.upstream_ca);
	g->config.issuer = g->next.issuer;
	g->config.upstream_ca = g->next.upstream_ca;
	g->next = (struct gateway_config){ 0 };
	g->writes_keys |= g->config.issuer != NULL;
	g->renew_at = clock_wall() + RENEWAL_INTERVAL;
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
	scoped_fd int log = gateway_open_log(bundle, true);

	if (log < 0)
		log_line("cannot tidy the end of " BUNDLE_GATEWAY_LOG ": %s", strerror(errno));
	gateway_finish_files(bundle);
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
	g->answered_at = clock_wall();
	child_expect(&g->process, --g->answers_owed ? answer_timeout(g) : NEVER);
	if (*data == GATEWAY_NEW_LOG || !g->answers_owed)
		finish_roll(g);
	return true;
}

static void note_death(struct gateway_process *g, bool owed)
{
	struct bundle *bundle = g->previous ? g->previous : g->bundle;
	const char *why = g->process.end.text;

	log_line("the gateway died: %s", why);
	bundle_event(bundle, "gateway_died", json_build("{so}", "reason", json_text(why)));
	/* One that was frozen has served nobody since some time after its last answer. */
	if (owed && !g->down_since)
		g->down_since = g->answered_at > bundle->started ? g->answered_at : bundle->started;
	note_down(g, bundle);
}

static void on_gateway_exit(void *gateway)
{
	struct gateway_process *g = gateway;
	const enum gateway_process_state was = g->state;
	const bool owed = g->answers_owed > 0;

	g->answers_owed = 0;
	if (was == GATEWAY_STARTING) {
		g->state = GATEWAY_FAILED;
		return;
	}
	if (was == GATEWAY_RESTARTING) {
		log_line("the gateway did not start: %s", g->process.end.text);
		g->restart_at = clock_steady() + RESTART_INTERVAL;
	} else if (was != GATEWAY_STOPPING || !g->process.succeeded) {
		note_death(g, owed);
	}
	finish_roll(g);
	g->state = GATEWAY_DOWN;
	if (was == GATEWAY_STOPPING)
		gateway_process_stop(g);
}

static void write_config(struct gateway_process *g)
{
	io_close(&g->fds[GATEWAY_FD_CONFIG]);
	g->fds[GATEWAY_FD_CONFIG] = gateway_config_write(&g->loaded->source, &g->loaded->host,
							 &g->config, &g->identity);
	g->config_is_stale = false;
}

static int install_table(struct gateway_process *g, struct err *e)
{
	if (!g->in_netns)
		return 0;
	return gateway_install_home_table(&g->fds[GATEWAY_FD_TABLE], &g->loaded->policy,
					  &g->identity, e);
}

static int open_files(struct gateway_process *g)
{
	if ((g->fds[GATEWAY_FD_LOG] = gateway_open_log(g->bundle, g->down_since != 0)) < 0)
		return -1;
	if (g->writes_keys && (g->fds[GATEWAY_FD_KEYS] = gateway_open_keys(g->bundle)) < 0)
		return -1;
	if (g->simulates && (g->fds[GATEWAY_FD_SENT] = gateway_open_queue(g->bundle)) < 0)
		return -1;
	return lseek(g->fds[GATEWAY_FD_CONFIG], 0, SEEK_SET) < 0 ? -1 : 0;
}

static int spawn(struct gateway_process *g, struct err *e)
{
	static const struct child_kind kind = { GATEWAY_VERB, "the gateway", 1, on_answer,
						on_gateway_exit };
	const struct child_launch launch = { &kind,           g,           g->guest_name,
					     g->fds,          GATEWAY_FDS, answer_timeout(g),
					     g->identity.user };

	if (install_table(g, e) < 0)
		return -1;
	WITH_HOME_NETNS(true);
	const int result =
		open_files(g) < 0
			? err_set(e, errno, "cannot give the gateway its policy and its log")
			: child_start(&g->process, g->loop, &launch, e);

	io_close(&g->fds[GATEWAY_FD_LOG]);
	io_close(&g->fds[GATEWAY_FD_KEYS]);
	io_close(&g->fds[GATEWAY_FD_SENT]);
	g->answers_owed = result == 0;
	return result;
}

static int prepare_network(struct gateway_process *g, const struct inputs *inputs, struct err *e)
{
	const struct policy *policy = &g->loaded->policy;

	if (!g->simulates &&
	    upstream_find(&policy->gateway_settings.upstreams, &g->identity, e) < 0)
		return -1;
	for (size_t i = 0; i < inputs->spec->nic_count; i++) {
		if (serve_nic(g, &inputs->spec->nics[i], policy, e) < 0)
			return -1;
	}
	return gateway_open_sockets(policy, &g->identity, g->fds, e);
}

int gateway_process_start(struct gateway_process *g, const struct loaded_policy *loaded,
			  const struct inputs *inputs, const struct run_lock *lock, struct err *e)
{
	const struct policy *policy = &loaded->policy;
	const char *files = policy->gateway_settings.files;

	*g = (struct gateway_process){ GATEWAY_STARTING, inputs->bundle, .loop = inputs->loop };
	g->guest_name = inputs->spec->name;
	g->loaded = loaded;
	g->in_netns = inputs->spec->netns != NULL;
	g->simulates = policy->mode == MODE_SIMULATED;
	g->identity.listen = policy->gateway;
	g->counted_at = clock_wall();
	for (size_t i = 0; i < GATEWAY_FDS; i++)
		g->fds[i] = -1;
	if (gateway_check(policy, inputs->spec, e) < 0 ||
	    gateway_check_links(policy, inputs, e) < 0 ||
	    helper_user_draw(&g->identity.user, e) < 0 ||
	    (g->fds[GATEWAY_FD_LOCK] = run_lock_for_writer(lock, e)) < 0)
		return -1;
	g->usage = child_share_memory("tapwitness-usage", sizeof(*g->usage),
				      &g->fds[GATEWAY_FD_USAGE]);
	if (!g->usage)
		return err_set(e, errno, "cannot share memory with the gateway");
	if (files && (g->fds[GATEWAY_FD_FILES] = site_files_pack(files, e)) < 0)
		return -1;
	if (prepare_network(g, inputs, e) < 0 || prepare_certificates(g, policy, e) < 0)
		return -1;
	adopt_certificates(g);
	write_config(g);
	return spawn(g, e);
}

int gateway_process_prepare_reload(struct gateway_process *g, const struct policy *old,
				   const struct policy *new, struct err *e)
{
	/* A run that began with no gateway has a policy of another mode. */
	if (policy_has_gateway(new) && gateway_check_reload(old, new, e) < 0)
		return -1;
	return prepare_certificates(g, new, e);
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

/* Nor with old rules. The next start tries them again. */
static void update_table(struct gateway_process *g)
{
	struct err e;

	if (!g->process.pid || install_table(g, &e) == 0)
		return;
	log_error(&e);
	child_kill(&g->process);
}

static void configure(struct gateway_process *g)
{
	write_config(g);
	send_file(g, GATEWAY_NEW_CONFIG, g->fds[GATEWAY_FD_CONFIG]);
}

static void send_keys(struct gateway_process *g)
{
	scoped_fd int keys = gateway_open_keys(g->bundle);

	send_file(g, GATEWAY_NEW_KEYS, keys);
}

void gateway_process_reload(struct gateway_process *g)
{
	if (!is_wanted(g))
		return;
	const bool wrote_keys = g->writes_keys;

	adopt_certificates(g);
	if (g->writes_keys && !wrote_keys)
		send_keys(g);
	update_table(g);
	configure(g);
}

void gateway_process_follow_host(struct gateway_process *g)
{
	if (!is_wanted(g))
		return;
	scoped_fd int host = gateway_config_write_host(&g->loaded->host);

	g->config_is_stale = true;
	update_table(g);
	send_file(g, GATEWAY_NEW_HOST, host);
}

void gateway_process_add_nic(struct gateway_process *g, const struct nic_spec *nic)
{
	struct err e;

	if (!is_wanted(g))
		return;
	if (serve_nic(g, nic, &g->loaded->policy, &e) < 0)
		log_error(&e);
	configure(g);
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

void gateway_process_describe(const struct gateway_process *g, json_t *policy)
{
	if (!g->usage || !policy_has_gateway(&g->loaded->policy))
		return;
	const struct gateway_settings *settings = &g->loaded->policy.gateway_settings;
	const int64_t now = clock_steady();
	json_t *caps = json_build("{}");

	for (enum cap cap = 0; cap < CAPS; cap++) {
		const int64_t period = settings->cap_periods[cap];
		const uint64_t used = gateway_used(g->usage, settings, cap, now);

		if (settings->caps[cap] == CAP_OFF || g->simulates)
			continue;
		json_put(caps, cap_name(cap),
			 json_build(
				 "{so so so sb so}", "refused", json_count(g->usage->refused[cap]),
				 "limit", json_count(settings->caps[cap]), "used", json_count(used),
				 "spent", used >= settings->caps[cap], "period_seconds",
				 period ? json_count((uint64_t)(period / SECOND)) : json_null()));
	}
	json_put(policy, "caps", caps);
}

static void restart(struct gateway_process *g)
{
	struct err e;

	g->restart_at = clock_steady() + RESTART_INTERVAL;
	note_down(g, g->bundle);
	if (g->config_is_stale)
		write_config(g);
	if (spawn(g, &e) < 0)
		log_error(&e);
	else
		g->state = GATEWAY_RESTARTING;
}

static void ping(struct gateway_process *g)
{
	static const char message = GATEWAY_PING;

	g->ping_at = clock_steady() + PING_INTERVAL;
	g->answers_owed++;
	child_expect(&g->process, answer_timeout(g) - ANSWER_TIMEOUT + PING_TIMEOUT);
	child_send(&g->process, 0, &message, 1, -1);
}

static void renew_issuer(struct gateway_process *g)
{
	struct err e;
	char *issuer = host_root_issue(g->bundle->spool, g->guest_name,
				       &g->loaded->policy.gateway_settings, &e);

	g->renew_at = clock_wall() + (issuer ? RENEWAL_INTERVAL : RENEWAL_RETRY);
	if (!issuer) {
		log_error(&e);
		return;
	}
	free(g->config.issuer);
	g->config.issuer = issuer;
	configure(g);
}

void gateway_process_advance(struct gateway_process *g)
{
	if (!is_wanted(g) || g->previous)
		return;
	count_unlogged(g, g->bundle);
	if (g->config.issuer && clock_wall() >= g->renew_at)
		renew_issuer(g);
	if (g->state == GATEWAY_DOWN && clock_steady() >= g->restart_at)
		restart(g);
	else if (g->state == GATEWAY_SERVING && !g->answers_owed && clock_steady() >= g->ping_at)
		ping(g);
}

void gateway_process_reset_caps(struct gateway_process *g)
{
	static const char message = GATEWAY_RESET_CAPS;

	if (!is_wanted(g))
		return;
	/* A gateway that is counting could undo this, so it is told as well. It may die first. */
	gateway_reset_caps(g->usage);
	if (!g->process.pid)
		return;
	expect_answer(g);
	child_send(&g->process, 0, &message, 1, -1);
}

/* The log comes last, since its answer says that the old bundle is free. */
void gateway_process_roll(struct gateway_process *g, struct bundle *previous)
{
	if (!is_wanted(g))
		return;
	scoped_fd int log = gateway_open_log(g->bundle, false);
	scoped_fd int queue = g->simulates ? gateway_open_queue(g->bundle) : -1;

	if (g->down_since)
		note_down(g, previous);
	g->previous = previous;
	if (g->writes_keys)
		send_keys(g);
	if (g->simulates)
		send_file(g, GATEWAY_NEW_SENT, queue);
	send_file(g, GATEWAY_NEW_LOG, log);
	if (g->process.pid)
		return;
	g->usage->sent_bytes = g->usage->sent_files = 0;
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
	gateway_config_free(&g->config);
	gateway_config_free(&g->next);
	*g = (struct gateway_process){ 0 };
}
