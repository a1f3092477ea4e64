#include "gateway/gateway.h"

#include <errno.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/mman.h>

#include "core/clock.h"
#include "core/process/child.h"
#include "core/process/message.h"
#include "gateway/dhcp/dhcp_server.h"
#include "gateway/dns/dns_server.h"
#include "gateway/dns/upstream.h"
#include "gateway/gateway_config.h"
#include "gateway/proxy/proxy.h"
#include "gateway/shared/arrivals.h"
#include "gateway/simulate/simulation.h"
#include "gateway/tls/issuer.h"
#include "gateway/tls/trust.h"

#define TICK (250 * MILLISECOND)

struct gateway {
	struct gateway_state state;
	struct dns_server *dns;
	struct proxy *proxy;
	struct watch channel_watch;
	bool ended;
	bool failed;
	struct err failure;
};

static struct gateway gateway;

static int take_config(struct gateway_state *state, int fd, struct err *e)
{
	const struct gateway_settings *settings = &state->policy.gateway_settings;

	policy_free(&state->policy);
	gateway_config_free(&state->config);
	if (gateway_config_read(fd, &state->policy, &state->config, e) < 0)
		return -1;
	state->log.cap = settings->log_cap;
	state->budget.connections = settings->connections;
	tls_trust_set_private(state->trust, state->config.upstream_ca);
	tls_issuer_close(state->issuer);
	state->issuer = NULL;
	if (!state->config.issuer)
		return 0;
	state->issuer = tls_issuer_open(state->config.issuer, &state->log, e);
	return state->issuer ? 0 : -1;
}

/* It may take over *fd. */
static int obey(struct gateway *g, char command, int *fd, struct err *e)
{
	struct gateway_state *state = &g->state;

	switch (command) {
	case GATEWAY_PING:
		return 0;
	case GATEWAY_NEW_LOG:
		proxy_switch_log(g->proxy, io_take(fd));
		return 0;
	case GATEWAY_RESET_CAPS:
		gateway_reset_caps(state->usage);
		return 0;
	case GATEWAY_NEW_KEYS:
		io_close(&state->log.keys);
		state->log.keys = io_take(fd);
		return 0;
	case GATEWAY_NEW_SENT:
		if (state->simulation)
			simulation_switch_queue(state->simulation, io_take(fd));
		return 0;
	case GATEWAY_NEW_HOST:
		if (gateway_config_read_host(*fd, &state->policy, e) < 0)
			return -1;
		break;
	default:
		if (take_config(state, *fd, e) < 0)
			return -1;
	}
	proxy_review(g->proxy);
	return 0;
}

static int tell(char message, struct err *e)
{
	return message_send(CHILD_CHANNEL, &message, 1, -1) < 0
		       ? err_set(e, errno, "cannot reach the supervisor")
		       : 0;
}

static void on_command(void *context)
{
	struct gateway *g = context;
	scoped_fd int fd = -1;
	char command;

	if (message_receive(CHILD_CHANNEL, &command, 1, &fd) != 1)
		g->ended = true;
	else
		g->failed =
			obey(g, command, &fd, &g->failure) < 0 || tell(command, &g->failure) < 0;
}

static int given(unsigned int number)
{
	return CHILD_FIRST_FD + (int)number;
}

static int open_usage(struct gateway_state *state, struct err *e)
{
	state->usage = mmap(NULL, sizeof(*state->usage), PROT_READ | PROT_WRITE, MAP_SHARED,
			    given(GATEWAY_FD_USAGE), 0);
	if (state->usage == MAP_FAILED)
		return err_set(e, errno, "cannot map the usage");
	state->names.value_size = sizeof(struct known_name);
	for (uint32_t i = 0; i < state->usage->names; i++) {
		struct known_name *known =
			map_add_text(&state->names, state->usage->admitted[i], NULL);

		known->number = i;
	}
	return 0;
}

static int open_servers(struct gateway *g, struct err *e)
{
	struct gateway_state *state = &g->state;
	const struct policy *policy = &state->policy;

	state->log.simulated = policy->mode == MODE_SIMULATED;
	if (state->log.simulated &&
	    !(state->simulation = simulation_open(state, given(GATEWAY_FD_FILES),
						  given(GATEWAY_FD_SENT), given(SOCKET_NTP), e)))
		return -1;
	if (policy_leases(policy) && dhcp_server_open(state, given(SOCKET_DHCP), e) < 0)
		return -1;
	state->upstream = upstream_open(&state->loop, &policy->gateway_settings.upstreams, e);
	if (state->upstream)
		g->dns = dns_server_open(state, given(SOCKET_DNS_UDP), given(SOCKET_DNS_TCP), e);
	if (g->dns)
		g->proxy = proxy_open(state, given(SOCKET_PROXY),
				      policy_is_transparent(policy) ? given(SOCKET_CAUGHT) : -1, e);
	return g->proxy ? 0 : -1;
}

static int prepare(struct err *e)
{
	struct gateway *g = &gateway;
	struct gateway_state *state = &g->state;
	scoped_fd int config = given(GATEWAY_FD_CONFIG);

	/* OpenSSL writes to its sockets without MSG_NOSIGNAL. */
	if (signal(SIGPIPE, SIG_IGN) == SIG_ERR)
		return err_set(e, errno, "cannot ignore SIGPIPE");
	if (open_usage(state, e) < 0)
		return -1;
	state->log = (struct access_log){ -1, given(GATEWAY_FD_KEYS), .usage = state->usage };
	access_log_switch(&state->log, given(GATEWAY_FD_LOG));
	state->trust = tls_trust_open();
	g->channel_watch = (struct watch){ on_command, g };
	if (take_config(state, config, e) < 0 || loop_open(&state->loop, e) < 0 ||
	    loop_add(&state->loop, CHILD_CHANNEL, &g->channel_watch, e) < 0)
		return -1;
	return open_servers(g, e);
}

/* Returns whether there is more to look after. */
static bool tick(struct gateway *g)
{
	upstream_tick(g->state.upstream);
	access_log_sum_up_floods(&g->state.log);
	const bool some_wait = arrivals_tick(&g->state);
	const bool has_streams = dns_server_tick(g->dns);

	return proxy_tick(g->proxy) || has_streams || some_wait ||
	       upstream_is_busy(g->state.upstream);
}

static int serve(struct err *e)
{
	struct gateway *g = &gateway;
	int64_t tick_at = NEVER;

	if (tell(GATEWAY_READY, e) < 0)
		return -1;
	while (!g->ended && !g->failed) {
		loop_step(&g->state.loop, tick_at);
		if (tick_at == NEVER)
			tick_at = clock_steady() + TICK;
		else if (clock_steady() >= tick_at && !g->failed)
			tick_at = tick(g) ? clock_steady() + TICK : NEVER;
	}
	upstream_cancel(g->state.upstream);
	proxy_finish(g->proxy);
	access_log_sum_up_floods(&g->state.log);
	*e = g->failure;
	return g->failed ? -1 : 0;
}

/* Not fcntl(), which could take O_APPEND off the log or have signals sent. */
static const int calls[] = {
	SCMP_SYS(read),      SCMP_SYS(writev),     SCMP_SYS(sendto),         SCMP_SYS(recvfrom),
	SCMP_SYS(sendmsg),   SCMP_SYS(recvmsg),    SCMP_SYS(accept4),        SCMP_SYS(connect),
	SCMP_SYS(shutdown),  SCMP_SYS(setsockopt), SCMP_SYS(getsockname),    SCMP_SYS(getrandom),
	SCMP_SYS(epoll_ctl), SCMP_SYS(epoll_wait), SCMP_SYS(epoll_pwait),    SCMP_SYS(getsockopt),
	SCMP_SYS(getpid),    SCMP_SYS(sysinfo),    CONFINE_INTERNET_SOCKETS, CONFINE_END,
};

const struct confined_program gateway_program = { GATEWAY_VERB,
						  "tapwitness-gate",
						  SIGCONT,
						  prepare,
						  calls,
						  serve,
						  .first_pinned = CHILD_FIRST_FD + GATEWAY_FD_LOCK,
						  .pinned_count = GATEWAY_FDS - GATEWAY_FD_LOCK };
