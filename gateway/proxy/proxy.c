#include "gateway/proxy/proxy.h"

#include <errno.h>
#include <inttypes.h>
#include <netinet/in.h>

#include <linux/netfilter_ipv4.h>

#include "core/clock.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "gateway/proxy/client.h"
#include "gateway/shared/arrivals.h"
#include "gateway/shared/given_addresses.h"

/* After so many steps a busy connection goes to the back of the queue. */
#define STEPS_PER_TURN 16

struct proxy {
	struct gateway_state *state;
	int listener;
	struct watch watch;
	int caught_listener;
	struct watch caught_watch;
	struct client *clients;
	uint64_t count;
};

static void close_client(struct client *c)
{
	struct proxy *proxy = c->proxy;

	intercept_end(c, "guest", "the guest hung up");
	transaction_drop(c, "guest", "the guest hung up");
	dial_stop(c);
	tcp_conn_close(&c->server);
	/* The last answer from the upstream calls again. */
	if (c->dial.lookups)
		return;
	tcp_conn_close(&c->guest);
	request_free(&c->request);
	response_free(&c->response);
	buffer_free(&c->unread);
	buffer_free(&c->hello.handshake);
	smtp_free(&c->smtp);
	*(c->previous ? &c->previous->next : &proxy->clients) = c->next;
	if (c->next)
		c->next->previous = c->previous;
	proxy->count--;
	free(c);
}

static bool step_phase(struct client *c)
{
	switch (c->phase) {
	case PHASE_SNIFF:
	case PHASE_SNI:
	case PHASE_HANDSHAKE:
	case PHASE_HELLO:
		return intercept_step(c);
	case PHASE_SIMULATED_HTTP:
	case PHASE_SIMULATED_MAIL:
	case PHASE_SIMULATED_RAW:
		return simulated_step(c);
	case PHASE_DONE:
		return false;
	default:
		return relay_step(c);
	}
}

/* A head or a hello that comes in drips gets no more time for it. */
static bool earns_time(enum phase phase)
{
	return phase == PHASE_EXCHANGE || (phase >= PHASE_TUNNEL && phase <= PHASE_SIMULATED_RAW);
}

/* These have deadlines of their own. */
static bool keeps_deadline(enum phase phase)
{
	return phase == PHASE_SNIFF || phase == PHASE_CONNECTING;
}

static bool step(struct client *c)
{
	/* A CONNECT's answer must be out before any TLS begins. */
	const bool waits = c->phase <= PHASE_SNI && tcp_conn_unsent(&c->guest);
	const bool stepped = !waits && step_phase(c);
	const bool flushed = tcp_conn_flush(&c->guest, UINT64_MAX) > 0;

	if (c->guest.broken)
		c->phase = PHASE_DONE;
	if ((flushed && !keeps_deadline(c->phase)) || (stepped && earns_time(c->phase)))
		client_enter(c, c->phase);
	return (stepped || flushed) && c->phase != PHASE_DONE;
}

static void on_client(void *context)
{
	struct client *c = context;
	unsigned int steps = 0;

	while (steps < STEPS_PER_TURN && step(c))
		steps++;
	if (c->phase == PHASE_DONE)
		close_client(c);
	else if (steps == STEPS_PER_TURN)
		loop_call_again(&c->state->loop, c->guest.fd, &c->guest.watch);
}

static void reject_connection(struct gateway_state *state, int fd)
{
	scoped_buffer struct buffer words = { 0 };
	struct access_decision decision = { 0 };
	char request[4096];

	access_set(&decision, ACCESS_REFUSED, "connections", "connections = %" PRIu64,
		   state->policy.gateway_settings.connections);
	refusal_write(&words, HTTP_STATUS_FORBIDDEN, &decision);
	/* As well as can be done without keeping the connection. */
	(void)recv(fd, request, sizeof(request), 0);
	(void)send(fd, words.data, words.len, MSG_NOSIGNAL);
	state->log.floods[FLOOD_CONNECTIONS]++;
}

/* NULL if it was turned away. */
static struct client *add_client(struct proxy *proxy, struct arrival *arrival)
{
	struct gateway_state *state = proxy->state;
	scoped_fd int fd = io_take(&arrival->connection);

	if (proxy->count >= state->policy.gateway_settings.connections) {
		reject_connection(state, fd);
		return NULL;
	}
	struct client *c = mem_zeroed(1, sizeof(*c));

	c->state = state;
	c->proxy = proxy;
	c->server.fd = -1;
	c->guest_port = socket_address_port(&arrival->peer);
	c->next = proxy->clients;
	if (c->next)
		c->next->previous = c;
	proxy->clients = c;
	proxy->count++;
	if (!tcp_conn_open(&c->guest, &state->loop, io_take(&fd), (struct watch){ on_client, c }) ||
	    !socket_buffers_init(&c->guest.buffers, c->guest.fd, &state->budget, true)) {
		close_client(c);
		return NULL;
	}
	client_await_request(c);
	return c;
}

static void serve_connection(void *proxy, struct arrival *arrival)
{
	add_client(proxy, arrival);
}

static void serve_caught(void *proxy, struct arrival *arrival)
{
	struct socket_address bound = { .len = sizeof(bound.v4) };

	/* The kernel has no record of one that the rules did not bring here. */
	if (getsockopt(arrival->connection, SOL_IP, SO_ORIGINAL_DST, &bound.any, &bound.len) < 0)
		return;
	struct client *c = add_client(proxy, arrival);

	if (!c)
		return;
	c->caught = ip_of_socket(&bound.any, &c->bound);
	c->named.port = c->bound_port = socket_address_port(&bound);
	const char *name = given_name_for(c->state, &c->bound, c->bound_port);

	TEXT_PUT(c->named.name, "%s", name ? name : "");
	intercept_begin(c);
	on_client(c);
}

static void on_connection(void *context)
{
	struct proxy *proxy = context;

	arrivals_accept(proxy->state, proxy->listener, serve_connection, proxy);
}

static void on_caught(void *context)
{
	struct proxy *proxy = context;

	arrivals_accept(proxy->state, proxy->caught_listener, serve_caught, proxy);
}

struct proxy *proxy_open(struct gateway_state *state, int listener, int caught_listener,
			 struct err *e)
{
	struct proxy *proxy = mem_zeroed(1, sizeof(*proxy));

	*proxy = (struct proxy){
		state, listener, { on_connection, proxy }, caught_listener, { on_caught, proxy }
	};
	if (loop_add(&state->loop, listener, &proxy->watch, e) == 0 &&
	    (caught_listener < 0 ||
	     loop_add(&state->loop, caught_listener, &proxy->caught_watch, e) == 0))
		return proxy;
	free(proxy);
	return NULL;
}

static void time_out(struct client *c)
{
	scoped_free char *why = text_format(
		"idle_timeout = %s",
		units_format_duration(c->state->policy.gateway_settings.idle_timeout).text);

	if (c->phase == PHASE_CONNECTING) {
		dial_time_out(c);
		return;
	}
	if (intercept_time_out(c))
		return;
	if (c->phase == PHASE_HEAD && c->request.begun)
		transaction_begin(c);
	intercept_end(c, "idle", why);
	if (c->transaction.id)
		TRANSACTION_ABORT(c, ACCESS_FAILED, "idle", "%s", why);
	else
		c->phase = PHASE_DONE;
}

bool proxy_tick(struct proxy *proxy)
{
	const int64_t now = clock_steady();

	for (struct client *c = proxy->clients, *next; c; c = next) {
		next = c->next;
		if (now >= c->deadline) {
			time_out(c);
			on_client(c);
		}
	}
	return proxy->count > 0;
}

static void review(struct client *c)
{
	const struct policy *policy = &c->state->policy;
	const struct authority *to = &c->request.to;
	const char *denial =
		c->has_address ? access_check_address(policy, &c->address, to->port) : NULL;
	const struct access_decision now = transaction_judge(c);
	const bool is_opaque_tls = c->request.tunnel && c->hello.handshake.len && !c->guest.tls &&
				   !c->state->simulation;

	/* It stays in the log under the class that it began with. */
	if (denial)
		access_set(&c->transaction.decision, ACCESS_REFUSED, "denied_address", "%s",
			   denial);
	else if (!access_passes(&now))
		access_set(&c->transaction.decision, now.kind, now.reason, "%s", now.rule);
	else if (now.class != c->transaction.decision.class)
		access_set(&c->transaction.decision, ACCESS_FAILED, "ended",
			   "a reload changed the name's class");
	else if (is_opaque_tls && gateway_inspects(&policy->gateway_settings, to->name))
		access_set(&c->transaction.decision, ACCESS_FAILED, "ended",
			   "a reload has the name inspected");
	else
		return;
	transaction_abort(c);
	on_client(c);
}

void proxy_review(struct proxy *proxy)
{
	for (struct client *c = proxy->clients, *next; c; c = next) {
		next = c->next;
		if (c->transaction.id)
			review(c);
	}
}

void proxy_switch_log(struct proxy *proxy, int fd)
{
	for (struct client *c = proxy->clients; c; c = c->next)
		transaction_leave_log(c);
	access_log_switch(&proxy->state->log, fd);
	for (struct client *c = proxy->clients; c; c = c->next)
		transaction_enter_log(c);
}

void proxy_finish(struct proxy *proxy)
{
	for (struct client *c = proxy->clients; c; c = c->next) {
		intercept_end(c, "ended", "the run ended");
		transaction_drop(c, "ended", "the run ended");
	}
}
