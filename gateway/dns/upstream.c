#include "gateway/dns/upstream.h"

/* Newer releases prefer calls that Debian 12's lacks. */
#define CARES_NO_DEPRECATED
#include <sys/select.h>

#include <ares.h>
#include <arpa/nameser.h>
#include <string.h>

#include "core/buffer.h"
#include "core/clock.h"
#include "core/map.h"
#include "core/mem.h"
#include "core/ports.h"
#include "core/text.h"
#include "gateway/dns/resolver_sockets.h"

#define TIMEOUT_MS 1500
#define TRIES 2
#define ADAPTIVE_SINCE 0x012000
#define ADAPTIVE_TRIES 5
#define ADAPTIVE_TIMEOUT_MAX_MS 2000
#define ANSWER_KEPT SECOND

struct upstream {
	ares_channel channel;
	const struct loop *loop;
	struct map sockets;
	struct map questions; /* by type and name */
};

struct upstream_socket {
	struct upstream *upstream;
	struct watch watch;
	int fd;
	bool writes;
};

struct waiter {
	upstream_answered *answered;
	void *context;
};

/* It is under way for as long as it has waiters. */
struct shared_question {
	struct waiter *waiters;
	size_t waiter_count;
	struct buffer reply;
	int64_t fresh_until; /* steady */
};

static void on_ready(void *context)
{
	const struct upstream_socket *s = context;

	ares_process_fd(s->upstream->channel, s->fd, s->writes ? s->fd : ARES_SOCKET_BAD);
}

static void on_socket_state(void *context, ares_socket_t fd, int reads, int writes)
{
	struct upstream *upstream = context;
	struct upstream_socket *s = map_add(&upstream->sockets, &fd, sizeof(fd), NULL);

	*s = (struct upstream_socket){ upstream, { on_ready, s }, fd, writes };
	/* A socket that cannot be watched is one whose questions time out. */
	loop_want(upstream->loop, fd, &s->watch, reads, writes);
	if (!reads && !writes)
		map_remove(&upstream->sockets, s);
}

/* With none, the host's own stay. */
static int use_servers(ares_channel channel, const struct names *servers)
{
	scoped_buffer struct buffer list = { 0 };

	for (size_t i = 0; i < servers->count; i++)
		buffer_format(&list, "%s%s", i ? "," : "", servers->items[i]);
	return servers->count ? ares_set_servers_ports_csv(channel, list.data) : ARES_SUCCESS;
}

static void add_resolver(struct gateway_identity *gateway, const struct ares_addr_port_node *server)
{
	struct resolver_address resolver = {
		{ server->family == AF_INET ? IP_V4 : IP_V6 },
		server->udp_port ? (uint16_t)server->udp_port : PORT_DNS,
	};

	memcpy(resolver.ip.bytes, &server->addr, ip_size(resolver.ip.family));
	/* Such an address means nothing without its link, which this list does not give. */
	if (resolver.ip.family == IP_V6 && ip_is_link_local(&resolver.ip))
		return;
	if (gateway->resolver_count < GATEWAY_RESOLVERS_MAX)
		gateway->resolvers[gateway->resolver_count++] = resolver;
}

int upstream_find(const struct names *servers, struct gateway_identity *gateway, struct err *e)
{
	struct ares_addr_port_node *found = NULL;
	ares_channel channel;
	int status = ares_init(&channel);

	if (status == ARES_SUCCESS) {
		if ((status = use_servers(channel, servers)) == ARES_SUCCESS)
			status = ares_get_servers_ports(channel, &found);
		ares_destroy(channel);
	}
	if (status != ARES_SUCCESS)
		return err_set(e, 0, "cannot find the upstream resolvers: %s",
			       ares_strerror(status));
	for (const struct ares_addr_port_node *server = found; server; server = server->next)
		add_resolver(gateway, server);
	ares_free_data(found);
	if (!gateway->resolver_count)
		return err_usage(e, "the gateway cannot use a link-local resolver; name another "
				    "with upstream = ADDRESS in [gateway]");
	return 0;
}

/*
 * From 1.32 on, c-ares waits only five times as long as the server has lately needed, from 250 ms
 * up, and doubles that with each try. A late answer to an earlier try still counts.
 */
static int tries(void)
{
	int version;

	ares_version(&version);
	return version >= ADAPTIVE_SINCE ? ADAPTIVE_TRIES : TRIES;
}

struct upstream *upstream_open(const struct loop *loop, const struct names *servers, struct err *e)
{
	struct upstream *upstream = mem_zeroed(1, sizeof(*upstream));
	struct ares_options options = { .timeout = TIMEOUT_MS,
					.tries = tries(),
					.sock_state_cb = on_socket_state,
					.sock_state_cb_data = upstream };
	int given = ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB;

#ifdef ARES_OPT_QUERY_CACHE
	/* A time of 0 turns its cache off, which would answer questions that the log has as asked.
	 */
	options.maxtimeout = ADAPTIVE_TIMEOUT_MAX_MS;
	given |= ARES_OPT_QUERY_CACHE | ARES_OPT_MAXTIMEOUTMS;
#endif
	upstream->loop = loop;
	upstream->sockets.value_size = sizeof(struct upstream_socket);
	upstream->questions.value_size = sizeof(struct shared_question);
	int status = ares_init_options(&upstream->channel, &options, given);

	if (status == ARES_SUCCESS) {
		ares_set_socket_functions(upstream->channel, &resolver_sockets, NULL);
		status = use_servers(upstream->channel, servers);
	}
	if (status == ARES_SUCCESS)
		return upstream;
	err_set(e, 0, "cannot set up the upstream resolver: %s", ares_strerror(status));
	free(upstream);
	return NULL;
}

static char *question_key(const char *name, uint16_t type)
{
	return text_format("%u %s", type, name);
}

static void forget(struct upstream *upstream, struct shared_question *q)
{
	buffer_free(&q->reply);
	map_remove(&upstream->questions, q);
}

static void on_reply(void *context, int status, int timeouts, unsigned char *reply, int len)
{
	struct shared_question *q = context;
	scoped_free struct waiter *waiters = q->waiters;
	const size_t count = q->waiter_count;
	const bool answered = reply && (status == ARES_SUCCESS || status == ARES_ENODATA ||
					status == ARES_ENOTFOUND);

	(void)timeouts;
	q->waiters = NULL;
	q->waiter_count = 0;
	q->fresh_until = answered ? clock_steady() + ANSWER_KEPT : 0;
	buffer_clear(&q->reply);
	if (answered)
		buffer_add(&q->reply, reply, (size_t)len);
	for (size_t i = 0; i < count; i++)
		waiters[i].answered(waiters[i].context, answered ? reply : NULL,
				    answered ? (size_t)len : 0);
}

static bool is_fresh(const struct shared_question *q)
{
	return clock_steady() < q->fresh_until;
}

bool upstream_knows(const struct upstream *upstream, const char *name, uint16_t type)
{
	scoped_free char *key = question_key(name, type);
	const struct shared_question *q = map_find_text(&upstream->questions, key);

	/* With a margin, so that the answer is still there when it is asked for. */
	return q && (q->waiter_count || clock_steady() + ANSWER_KEPT / 10 < q->fresh_until);
}

void upstream_ask(struct upstream *upstream, const char *name, uint16_t type, bool may_repeat,
		  upstream_answered *answered, void *context)
{
	scoped_free char *key = question_key(name, type);
	struct shared_question *q = map_add_text(&upstream->questions, key, NULL);

	if (may_repeat && is_fresh(q)) {
		answered(context, (const uint8_t *)q->reply.data, q->reply.len);
		return;
	}
	APPEND(q->waiters, q->waiter_count, (struct waiter){ answered, context });
	if (q->waiter_count == 1)
		ares_query(upstream->channel, name, ns_c_in, type, on_reply, q);
}

void upstream_tick(struct upstream *upstream)
{
	ares_process_fd(upstream->channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
	for (struct shared_question *q = map_first(&upstream->questions), *next; q; q = next) {
		next = map_next(q);
		if (!q->waiter_count && !is_fresh(q))
			forget(upstream, q);
	}
}

bool upstream_is_busy(const struct upstream *upstream)
{
	return upstream->questions.count > 0;
}

void upstream_cancel(struct upstream *upstream)
{
	ares_cancel(upstream->channel);
}
