#include "gateway/gateway.h"

#include <errno.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/mman.h>

#include "core/clock.h"
#include "core/mem.h"
#include "core/process/child.h"
#include "core/process/message.h"
#include "gateway/dns/dns_server.h"
#include "gateway/dns/upstream.h"
#include "gateway/gateway_config.h"
#include "gateway/proxy/proxy.h"
#include "gateway/shared/arrivals.h"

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
	policy_free(&state->policy);
	prefixes_free(&state->guests);
	if (gateway_config_read(fd, &state->policy, &state->guests, e) < 0)
		return -1;
	state->log.cap = state->policy.gateway_settings.log_cap;
	return 0;
}

static int take_change(struct gateway_state *state, char command, int fd, struct err *e)
{
	if (command == GATEWAY_NEW_HOST)
		return gateway_config_read_host(fd, &state->policy, e);
	return take_config(state, fd, e);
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

	if (message_receive(CHILD_CHANNEL, &command, 1, &fd) != 1) {
		g->ended = true;
	} else if (command == GATEWAY_NEW_LOG) {
		access_log_switch(&g->state.log, io_take(&fd));
		g->failed = tell(GATEWAY_NEW_LOG, &g->failure) < 0;
	} else if (take_change(&g->state, command, fd, &g->failure) < 0) {
		g->failed = true;
	} else {
		proxy_review(g->proxy);
		g->failed = tell(command, &g->failure) < 0;
	}
}

static int prepare(struct err *e)
{
	struct gateway *g = &gateway;
	struct gateway_state *state = &g->state;
	scoped_fd int config = CHILD_FIRST_FD + GATEWAY_FD_CONFIG;

	state->usage = mmap(NULL, sizeof(*state->usage), PROT_READ | PROT_WRITE, MAP_SHARED,
			    CHILD_FIRST_FD + GATEWAY_FD_USAGE, 0);
	if (state->usage == MAP_FAILED)
		return err_set(e, errno, "cannot map the usage");
	state->names.value_size = sizeof(struct known_name);
	for (size_t i = 0; i < state->usage->names; i++)
		map_add_text(&state->names, state->usage->admitted[i], NULL);
	state->log = (struct access_log){ .fd = -1, .usage = state->usage };
	access_log_switch(&state->log, CHILD_FIRST_FD + GATEWAY_FD_LOG);
	g->channel_watch = (struct watch){ on_command, g };
	if (take_config(state, config, e) < 0 || loop_open(&state->loop, e) < 0 ||
	    loop_add(&state->loop, CHILD_CHANNEL, &g->channel_watch, e) < 0)
		return -1;
	state->upstream = upstream_open(&state->loop, &state->policy.gateway_settings.upstreams, e);
	if (state->upstream)
		g->dns = dns_server_open(state, CHILD_FIRST_FD + SOCKET_DNS_UDP,
					 CHILD_FIRST_FD + SOCKET_DNS_TCP, e);
	if (g->dns)
		g->proxy = proxy_open(state, CHILD_FIRST_FD + SOCKET_PROXY, e);
	return g->proxy ? 0 : -1;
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
	SCMP_SYS(read),      SCMP_SYS(writev),     SCMP_SYS(sendto),      SCMP_SYS(recvfrom),
	SCMP_SYS(sendmsg),   SCMP_SYS(recvmsg),    SCMP_SYS(accept4),     SCMP_SYS(connect),
	SCMP_SYS(shutdown),  SCMP_SYS(setsockopt), SCMP_SYS(getsockname), SCMP_SYS(getrandom),
	SCMP_SYS(epoll_ctl), SCMP_SYS(epoll_wait), SCMP_SYS(epoll_pwait), CONFINE_INTERNET_SOCKETS,
	CONFINE_END,
};

const struct confined_program gateway_program = { GATEWAY_VERB,
						  "tapwitness-gate",
						  SIGCONT,
						  prepare,
						  calls,
						  serve,
						  .pinned_fd = CHILD_FIRST_FD + GATEWAY_FD_LOCK };
