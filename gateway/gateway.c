#include "gateway/gateway.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "core/clock.h"
#include "core/mem.h"
#include "core/process/message.h"
#include "gateway/dns/dns_server.h"
#include "gateway/gateway_config.h"
#include "gateway/proxy/proxy.h"

#define TICK (250 * MILLISECOND)

struct gateway {
	struct gate gate;
	struct dns_server *dns;
	struct proxy *proxy;
	int orders;
	struct watch orders_watch;
	bool ended;
	bool failed;
	struct err failure;
};

static int take_brief(struct gate *gate, int fd, struct err *e)
{
	policy_free(&gate->policy);
	prefixes_free(&gate->guests);
	if (brief_read(fd, &gate->policy, &gate->guests, e) < 0)
		return -1;
	gate->log.cap = gate->policy.gateway_settings.log_cap;
	return 0;
}

static int tell(const struct gateway *g, char message, struct err *e)
{
	return message_send(g->orders, &message, 1, -1) < 0
		       ? err_set(e, errno, "cannot reach the supervisor")
		       : 0;
}

static void on_order(void *context)
{
	struct gateway *g = context;
	scoped_fd int fd = -1;
	char order;

	if (message_receive(g->orders, &order, 1, &fd) != 1) {
		g->ended = true;
	} else if (order == GATEWAY_NEW_LOG) {
		logbook_switch(&g->gate.log, io_take(&fd));
		g->failed = tell(g, GATEWAY_NEW_LOG, &g->failure) < 0;
	} else if (take_brief(&g->gate, fd, &g->failure) < 0) {
		g->failed = true;
	} else {
		proxy_review(g->proxy);
		g->failed = tell(g, GATEWAY_NEW_BRIEF, &g->failure) < 0;
	}
}

static int allow_descriptors(struct err *e)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
	    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max }) == 0)
		return 0;
	return err_set(e, errno, "cannot raise the limit on open files");
}

static int set_up(struct gateway *g, int first_fd, struct err *e)
{
	struct gate *gate = &g->gate;
	scoped_fd int brief = first_fd + GATEWAY_FD_BRIEF;

	gate->tally = mmap(NULL, sizeof(*gate->tally), PROT_READ | PROT_WRITE, MAP_SHARED,
			   first_fd + GATEWAY_FD_TALLY, 0);
	if (gate->tally == MAP_FAILED)
		return err_set(e, errno, "cannot map the tally");
	gate->names.value_size = sizeof(struct known_name);
	for (size_t i = 0; i < gate->tally->names; i++)
		map_add_text(&gate->names, gate->tally->admitted[i], NULL);
	gate->log = (struct logbook){ .fd = -1, .tally = gate->tally };
	logbook_switch(&gate->log, first_fd + GATEWAY_FD_LOG);
	g->orders = first_fd + GATEWAY_FD_ORDERS;
	g->orders_watch = (struct watch){ on_order, g };
	if (allow_descriptors(e) < 0 || take_brief(gate, brief, e) < 0 ||
	    loop_open(&gate->loop, e) < 0 ||
	    loop_add(&gate->loop, g->orders, &g->orders_watch, e) < 0)
		return -1;
	gate->upstream = upstream_open(&gate->loop, &gate->policy.gateway_settings.upstreams, e);
	if (gate->upstream)
		g->dns = dns_server_open(gate, first_fd + SOCKET_DNS_UDP, first_fd + SOCKET_DNS_TCP,
					 e);
	if (g->dns)
		g->proxy = proxy_open(gate, first_fd + SOCKET_PROXY, e);
	return g->proxy ? 0 : -1;
}

struct gateway *gateway_open(int first_fd, struct err *e)
{
	static struct gateway gateway;

	return set_up(&gateway, first_fd, e) < 0 ? NULL : &gateway;
}

/* Returns whether there is more to look after. */
static bool tick(struct gateway *g)
{
	upstream_tick(g->gate.upstream);
	logbook_sum_up_floods(&g->gate.log);
	const bool has_streams = dns_server_tick(g->dns);

	return proxy_tick(g->proxy) || has_streams || upstream_is_busy(g->gate.upstream);
}

int gateway_run(struct gateway *g, struct err *e)
{
	int64_t tick_at = NEVER;

	if (tell(g, GATEWAY_READY, e) < 0)
		return -1;
	while (!g->ended && !g->failed) {
		loop_step(&g->gate.loop, tick_at);
		if (tick_at == NEVER)
			tick_at = clock_steady() + TICK;
		else if (clock_steady() >= tick_at && !g->failed)
			tick_at = tick(g) ? clock_steady() + TICK : NEVER;
	}
	upstream_cancel(g->gate.upstream);
	proxy_finish(g->proxy);
	logbook_sum_up_floods(&g->gate.log);
	*e = g->failure;
	return g->failed ? -1 : 0;
}
