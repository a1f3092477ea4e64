#include "gateway/proxy/proxy.h"

#include <errno.h>
#include <inttypes.h>

#include "core/clock.h"
#include "core/mem.h"
#include "core/units.h"
#include "gateway/proxy/client.h"

/* After so many steps a busy connection goes to the back of the queue. */
#define STEPS_PER_TURN 16

struct proxy {
	struct gate *gate;
	int listener;
	struct watch watch;
	struct client *clients;
	uint64_t count;
};

static void dismiss(struct client *c)
{
	struct proxy *proxy = c->proxy;

	deal_drop(c, "guest", "the guest hung up");
	line_close(&c->server);
	/* The last answer from the upstream calls again. */
	if (c->lookups)
		return;
	line_close(&c->guest);
	request_free(&c->request);
	buffer_free(&c->unread);
	buffer_free(&c->hello.handshake);
	*(c->previous ? &c->previous->next : &proxy->clients) = c->next;
	if (c->next)
		c->next->previous = c->previous;
	proxy->count--;
	free(c);
}

static void on_client(void *context)
{
	struct client *c = context;
	unsigned int steps = 0;

	while (steps < STEPS_PER_TURN && relay_step(c))
		steps++;
	if (c->phase == PHASE_DONE)
		dismiss(c);
	else if (steps == STEPS_PER_TURN)
		loop_call_again(&c->gate->loop, c->guest.fd, &c->guest.watch);
}

static void turn_away(struct gate *gate, int fd)
{
	scoped_buffer struct buffer words = { 0 };
	struct ruling ruling = { 0 };
	char request[4096];

	ruling_set(&ruling, RULED_REFUSED, "connections", "connections = %" PRIu64,
		   gate->policy.gateway_settings.connections);
	refusal_write(&words, HTTP_STATUS_FORBIDDEN, &ruling);
	/* As well as can be done without keeping the connection. */
	(void)recv(fd, request, sizeof(request), 0);
	(void)send(fd, words.data, words.len, MSG_NOSIGNAL);
	gate->log.floods[FLOOD_CONNECTIONS]++;
}

static void on_caller(void *context)
{
	struct proxy *proxy = context;
	struct gate *gate = proxy->gate;
	scoped_fd int fd = gate_accept(gate, proxy->listener);

	if (fd < 0)
		return;
	if (proxy->count >= gate->policy.gateway_settings.connections) {
		turn_away(gate, fd);
		return;
	}
	struct client *c = mem_zeroed(1, sizeof(*c));

	c->gate = gate;
	c->proxy = proxy;
	c->server.fd = -1;
	c->next = proxy->clients;
	if (c->next)
		c->next->previous = c;
	proxy->clients = c;
	proxy->count++;
	request_init(&c->request, NULL);
	client_enter(c, PHASE_HEAD);
	if (!line_open(&c->guest, &gate->loop, io_take(&fd), (struct watch){ on_client, c }))
		dismiss(c);
}

struct proxy *proxy_open(struct gate *gate, int listener, struct err *e)
{
	struct proxy *proxy = mem_zeroed(1, sizeof(*proxy));

	*proxy = (struct proxy){ gate, listener, { on_caller, proxy } };
	if (loop_add(&gate->loop, listener, &proxy->watch, e) == 0)
		return proxy;
	free(proxy);
	return NULL;
}

static void time_out(struct client *c)
{
	if (c->phase == PHASE_CONNECTING) {
		dial_next(c, ETIMEDOUT);
		return;
	}
	if (c->phase == PHASE_HEAD && c->request.begun)
		deal_begin(c);
	if (!c->deal.id) {
		c->phase = PHASE_DONE;
		return;
	}
	ruling_set(&c->deal.ruling, RULED_FAILED, "idle", "idle_timeout = %s",
		   units_format_duration(c->gate->policy.gateway_settings.idle_timeout).text);
	deal_abort(c);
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
	const struct policy *policy = &c->gate->policy;
	const struct authority *to = &c->request.to;
	const char *denial =
		c->has_address ? ruling_against_address(policy, &c->address, to->port) : NULL;

	const struct ruling now = ruling_on_request(policy, to->name, to->port, c->request.writes);

	/* It stays in the log under the class that it began with. */
	if (denial)
		ruling_set(&c->deal.ruling, RULED_REFUSED, "denied_address", "%s", denial);
	else if (!ruling_passes(&now))
		ruling_set(&c->deal.ruling, now.kind, now.reason, "%s", now.rule);
	else if (now.class != c->deal.ruling.class)
		ruling_set(&c->deal.ruling, RULED_FAILED, "ended",
			   "a reload changed the name's class");
	else
		return;
	deal_abort(c);
	on_client(c);
}

void proxy_review(struct proxy *proxy)
{
	for (struct client *c = proxy->clients, *next; c; c = next) {
		next = c->next;
		if (c->deal.id)
			review(c);
	}
}

void proxy_finish(struct proxy *proxy)
{
	for (struct client *c = proxy->clients; c; c = c->next)
		deal_drop(c, "ended", "the run ended");
}
