/*
 * Reaching a server. Its addresses are called in turn, the next after a moment and without giving
 * up on those before, and the first to answer is taken. So a dead one costs that moment.
 */
#include <errno.h>

#include "core/clock.h"
#include "core/mem.h"
#include "core/text.h"
#include "gateway/dns/dns_message.h"
#include "gateway/dns/upstream.h"
#include "gateway/proxy/client.h"
#include "gateway/tls/issuer.h"
#include "gateway/tls/trust.h"

#define CONNECT_TIMEOUT (10 * SECOND)
#define NEXT_CALL_AFTER (200 * MILLISECOND)
#define REMEMBERED_SECONDS_MAX 60

static const struct parent_proxy *parent_of(const struct client *c)
{
	return &c->state->policy.gateway_settings.parent;
}

static void on_addresses(void *context, const uint8_t *reply, size_t len)
{
	struct client *c = context;

	addresses_add_reply(&c->dial.candidates, reply, len);
	if (--c->dial.lookups == 0)
		loop_call_again(&c->state->loop, c->guest.fd, &c->guest.watch);
}

/* Returns 0, or an errno value. Calling again tells how the first call went. */
static int call(const struct client *c, int fd, const struct ip *address)
{
	const struct socket_address to = socket_address_of(
		address, c->dial.by_parent ? parent_of(c)->port : c->request.to.port);

	return connect(fd, &to.any, to.len) == 0 || errno == EISCONN ? 0 : errno;
}

static bool is_pending(int cause)
{
	return cause == EINPROGRESS || cause == EALREADY;
}

static void end_attempt(struct dial *d, size_t i, int cause)
{
	io_close(&d->attempts[i].fd);
	memmove(&d->attempts[i], &d->attempts[i + 1],
		(--d->attempt_count - i) * sizeof(*d->attempts));
	d->cause = cause;
}

void dial_stop(struct client *c)
{
	while (c->dial.attempt_count)
		end_attempt(&c->dial, 0, 0);
}

static bool start_attempt(struct client *c, const struct ip *address)
{
	struct dial *d = &c->dial;
	const int64_t timeout =
		clock_sooner(CONNECT_TIMEOUT, c->state->policy.gateway_settings.idle_timeout);
	scoped_fd int fd = socket(address->family == IP_V4 ? AF_INET : AF_INET6,
				  SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	int cause = fd < 0 ? errno : call(c, fd, address);

	if (!cause || is_pending(cause))
		cause = loop_add_duplex(&c->state->loop, fd, &c->guest.owner) ? 0 : errno;
	if (cause) {
		d->cause = cause;
		return false;
	}
	if (d->attempt_count == ATTEMPTS_MAX)
		end_attempt(d, 0, ETIMEDOUT);
	d->attempts[d->attempt_count++] =
		(struct attempt){ io_take(&fd), *address, clock_steady() + timeout };
	return true;
}

/* The address that is checked here is the one that is called: nothing resolves the name again. */
static void call_next(struct client *c)
{
	struct dial *d = &c->dial;
	const char *denial = NULL;

	for (bool started = false; !started && d->tried < d->candidates.count;) {
		const struct ip *ip = &d->candidates.items[d->tried++];
		const char *against = d->by_parent ? NULL
						   : access_check_address(&c->state->policy, ip,
									  c->request.to.port);

		if (against && (d->cause || d->attempt_count))
			continue;
		denial = against;
		c->address = *ip;
		c->has_address = !d->by_parent;
		started = !against && start_attempt(c, ip);
	}
	if (d->attempt_count) {
		c->phase = PHASE_CONNECTING;
		c->deadline = d->tried < d->candidates.count ? clock_steady() + NEXT_CALL_AFTER
							     : d->attempts[0].deadline;
	} else if (denial) {
		TRANSACTION_ABORT(c, ACCESS_REFUSED, "denied_address", "%s", denial);
	} else {
		TRANSACTION_ABORT(
			c, ACCESS_FAILED, "upstream", "%s%s", d->by_parent ? "parent_proxy: " : "",
			d->cause ? strerrordesc_np(d->cause) : "the resolver gave no address");
	}
}

void dial_time_out(struct client *c)
{
	while (c->dial.attempt_count && clock_steady() >= c->dial.attempts[0].deadline)
		end_attempt(&c->dial, 0, ETIMEDOUT);
	call_next(c);
}

static bool can_reuse(const struct client *c)
{
	const struct authority *to = &c->request.to;

	if (c->server.fd < 0 || c->request.tunnel || c->serving.port != to->port ||
	    c->serving.tls != to->tls || !text_equal(c->serving.name, to->name) ||
	    c->dial.by_parent != (parent_of(c)->port != 0))
		return false;
	return c->dial.by_parent || !access_check_address(&c->state->policy, &c->address, to->port);
}

static void call_only(struct client *c, const struct ip *address)
{
	c->dial.candidates = (struct addresses){ { *address }, 1 };
	call_next(c);
}

static void look_up(struct client *c)
{
	struct gateway_state *state = c->state;
	const char *name = c->request.to.name;

	if (!upstream_knows(state->upstream, name, ns_t_a) && !gateway_takes_question(state)) {
		TRANSACTION_ABORT(c, ACCESS_REFUSED, "dns_rate",
				  "more questions than dns_rate allows");
		return;
	}
	c->dial.candidates = (struct addresses){ .ttl = REMEMBERED_SECONDS_MAX };
	c->dial.lookups = state->policy.ipv6 ? 2 : 1;
	client_enter(c, PHASE_RESOLVING);
	upstream_ask(state->upstream, name, ns_t_a, true, on_addresses, c);
	if (state->policy.ipv6)
		upstream_ask(state->upstream, name, ns_t_aaaa, true, on_addresses, c);
}

/* What waits to be sent is for the next. */
static void close_last_server(struct client *c)
{
	const struct buffer waiting = c->server.out;

	c->server.out = (struct buffer){ 0 };
	tcp_conn_close(&c->server);
	c->server.out = waiting;
}

void dial_start(struct client *c)
{
	const struct known_name *known =
		gateway_admit_name(c->state, c->request.to.name, &c->transaction.decision);

	if (!known) {
		transaction_abort(c);
		return;
	}
	c->reused = can_reuse(c);
	if (c->reused) {
		c->has_address = !c->dial.by_parent;
		client_enter(c, PHASE_CONNECTING);
		return;
	}
	close_last_server(c);
	c->dial = (struct dial){ .to_bound = c->dial.to_bound, .by_parent = parent_of(c)->port };
	if (c->dial.by_parent) {
		call_only(c, &parent_of(c)->address);
	} else if (c->dial.to_bound) {
		call_only(c, &c->bound);
	} else if (clock_steady() < known->fresh_until) {
		c->dial.candidates = known->addresses;
		call_next(c);
	} else {
		look_up(c);
	}
}

static void remember(const struct client *c)
{
	struct known_name *known = map_find_text(&c->state->names, c->request.to.name);
	const struct addresses *found = &c->dial.candidates;

	known->addresses = *found;
	known->fresh_until =
		clock_steady() + (found->count && found->ttl ? found->ttl : 1) * SECOND;
}

/* So that the next connection does not wait for a dead one again. */
static void prefer_address(const struct client *c)
{
	struct known_name *known = map_find_text(&c->state->names, c->request.to.name);
	struct ip *items = known->addresses.items;

	for (size_t i = 1; i < known->addresses.count; i++) {
		if (ip_equal(&items[i], &c->address)) {
			items[i] = items[0];
			items[0] = c->address;
		}
	}
}

static bool take_attempt(struct client *c, struct attempt *attempt)
{
	const int fd = io_take(&attempt->fd);

	c->address = attempt->address;
	c->serving = c->request.to;
	dial_stop(c);
	prefer_address(c);
	if (tcp_conn_adopt(&c->server, &c->state->loop, fd, c->guest.owner) &&
	    socket_buffers_init(&c->server.buffers, fd, &c->state->budget, false))
		return true;
	TRANSACTION_ABORT(c, ACCESS_FAILED, "upstream", "%s", strerrordesc_np(errno));
	return false;
}

static bool is_connected(struct client *c)
{
	struct dial *d = &c->dial;
	const size_t before = d->attempt_count;

	for (size_t i = 0; i < d->attempt_count;) {
		const int cause = call(c, d->attempts[i].fd, &d->attempts[i].address);

		if (!cause)
			return take_attempt(c, &d->attempts[i]);
		if (is_pending(cause))
			i++;
		else
			end_attempt(d, i, cause);
	}
	if (d->attempt_count < before)
		call_next(c);
	return false;
}

/* Returns whether nothing more is to be done. */
static bool start_tls(struct client *c)
{
	if (!c->request.to.tls)
		return true;
	SSL *tls = tls_trust_session(c->state->trust, c->request.to.name);

	if (!tls) {
		TRANSACTION_ABORT(c, ACCESS_FAILED, "upstream", "TLS: %s", tls_failure_text());
		return false;
	}
	tcp_conn_start_tls(&c->server, tls, cursor_of("", 0));
	client_enter(c, PHASE_SECURING);
	return false;
}

static bool is_secured(struct client *c)
{
	const enum handshake state = tcp_conn_shake_hands(&c->server);
	const char *complaint = tls_trust_complaint(c->server.tls);

	if (state != HANDSHAKE_WAITS)
		tls_trust_note_handshake(c->state->trust, c->server.tls);
	if (state == HANDSHAKE_FAILED && complaint)
		TRANSACTION_ABORT(c, ACCESS_FAILED, "upstream_certificate",
				  "the server's certificate cannot be trusted: %s", complaint);
	else if (state == HANDSHAKE_FAILED)
		TRANSACTION_ABORT(c, ACCESS_FAILED, "upstream", "TLS: %s", tls_failure_text());
	return state == HANDSHAKE_DONE;
}

/* A new socket has room for so few bytes. */
static void ask_parent(struct client *c)
{
	const struct authority *to = &c->request.to;
	scoped_free char *words = text_format("CONNECT %s:%u HTTP/1.1\r\nHost: %s:%u\r\n\r\n",
					      to->name, to->port, to->name, to->port);

	response_init(&c->response, true);
	client_enter(c, PHASE_PARENT);
	if (send(c->server.fd, words, strlen(words), MSG_NOSIGNAL) != (ssize_t)strlen(words))
		TRANSACTION_ABORT(c, ACCESS_FAILED, "upstream", "parent_proxy hung up");
}

/* A byte at a time, since the server's own first words may follow at once. */
static bool parent_agrees(struct client *c)
{
	struct response *r = &c->response;
	char byte;

	while (!r->whole && !r->malformed) {
		const size_t len = tcp_conn_read(&c->server, &byte, 1);

		if (!len && !c->server.ended)
			return false;
		response_read(r, &byte, len);
	}
	if (r->whole && r->status / 100 == 2)
		return true;
	if (r->whole)
		TRANSACTION_ABORT(c, ACCESS_FAILED, "upstream", "parent_proxy answered %u",
				  r->status);
	else
		TRANSACTION_ABORT(c, ACCESS_FAILED, "upstream",
				  "parent_proxy gave no answer in HTTP");
	return false;
}

bool dial_advance(struct client *c)
{
	if (c->phase == PHASE_RESOLVING && !c->dial.lookups) {
		remember(c);
		call_next(c);
	}
	if (c->phase == PHASE_PARENT)
		return parent_agrees(c) && start_tls(c);
	if (c->phase == PHASE_SECURING)
		return is_secured(c);
	if (c->phase != PHASE_CONNECTING || !(c->reused || is_connected(c)) || !transaction_open(c))
		return false;
	if (c->reused)
		return true;
	if (!c->dial.by_parent || !(c->request.tunnel || c->request.to.tls))
		return start_tls(c);
	ask_parent(c);
	return false;
}
