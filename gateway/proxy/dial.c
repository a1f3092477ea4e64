#include <errno.h>

#include "core/clock.h"
#include "core/text.h"
#include "gateway/dns/dns_message.h"
#include "gateway/dns/upstream.h"
#include "gateway/proxy/client.h"

#define CONNECT_TIMEOUT (10 * SECOND)
#define REMEMBERED_SECONDS_MAX 60

static void on_addresses(void *context, const uint8_t *reply, size_t len)
{
	struct client *c = context;

	addresses_add_reply(&c->candidates, reply, len);
	if (--c->lookups == 0)
		loop_call_again(&c->state->loop, c->guest.fd, &c->guest.watch);
}

/* Returns 0, or an errno value. */
static int call(struct client *c)
{
	const struct socket_address to = socket_address_of(&c->address, c->request.to.port);
	const struct buffer waiting = c->server.out;

	c->server.out = (struct buffer){ 0 };
	tcp_conn_close(&c->server);
	c->server.out = waiting;
	scoped_fd int fd = socket(to.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0 || (connect(fd, &to.any, to.len) < 0 && errno != EINPROGRESS) ||
	    !tcp_conn_open(&c->server, &c->state->loop, io_take(&fd), c->guest.owner))
		return errno;
	c->serving = c->request.to;
	c->phase = PHASE_CONNECTING;
	c->deadline = clock_steady() +
		      clock_sooner(CONNECT_TIMEOUT, c->state->policy.gateway_settings.idle_timeout);
	return 0;
}

/* The address that is checked here is the one that is called: nothing resolves the name again. */
void dial_next(struct client *c, int cause)
{
	const char *denial = NULL;

	while (c->tried < c->candidates.count) {
		const struct ip *ip = &c->candidates.items[c->tried++];
		const char *against =
			access_check_address(&c->state->policy, ip, c->request.to.port);

		if (against && cause)
			continue;
		denial = against;
		c->address = *ip;
		c->has_address = true;
		if (!against && (cause = call(c)) == 0)
			return;
	}
	if (denial)
		access_set(&c->transaction.decision, RULED_REFUSED, "denied_address", "%s", denial);
	else
		access_set(&c->transaction.decision, RULED_FAILED, "upstream", "%s",
			   cause ? strerrordesc_np(cause) : "the resolver gave no address");
	transaction_abort(c);
}

static bool can_reuse(const struct client *c)
{
	const struct authority *to = &c->request.to;

	return c->server.fd >= 0 && !c->request.tunnel && c->serving.port == to->port &&
	       text_equal(c->serving.name, to->name) &&
	       !access_check_address(&c->state->policy, &c->address, to->port);
}

void dial_start(struct client *c)
{
	struct gateway_state *state = c->state;
	const char *name = c->request.to.name;
	const struct known_name *known = gateway_admit_name(state, name, &c->transaction.decision);

	c->tried = 0;
	c->reused = known && can_reuse(c);
	if (!known) {
		transaction_abort(c);
	} else if (c->reused) {
		c->has_address = true;
		client_enter(c, PHASE_CONNECTING);
	} else if (clock_steady() < known->fresh_until) {
		c->candidates = known->addresses;
		dial_next(c, 0);
	} else if (!gateway_takes_question(state)) {
		access_set(&c->transaction.decision, RULED_REFUSED, "dns_rate",
			   "more questions than dns_rate allows");
		transaction_abort(c);
	} else {
		c->candidates = (struct addresses){ .ttl = REMEMBERED_SECONDS_MAX };
		c->lookups = state->policy.ipv6 ? 2 : 1;
		client_enter(c, PHASE_RESOLVING);
		upstream_ask(state->upstream, name, ns_t_a, on_addresses, c);
		if (state->policy.ipv6)
			upstream_ask(state->upstream, name, ns_t_aaaa, on_addresses, c);
	}
}

static void remember(const struct client *c)
{
	struct known_name *known = map_find_text(&c->state->names, c->request.to.name);

	const int64_t seconds = c->candidates.count && c->candidates.ttl ? c->candidates.ttl : 1;

	if (known)
		*known = (struct known_name){ c->candidates, clock_steady() + seconds * SECOND };
}

/* Calling again tells how the first call went. */
static int call_result(const struct client *c)
{
	const struct socket_address to = socket_address_of(&c->address, c->request.to.port);

	return c->reused || connect(c->server.fd, &to.any, to.len) == 0 || errno == EISCONN ? 0
											    : errno;
}

bool dial_advance(struct client *c)
{
	if (c->phase == PHASE_RESOLVING && !c->lookups) {
		remember(c);
		dial_next(c, 0);
	}
	if (c->phase != PHASE_CONNECTING || (!c->reused && !c->server.may_write))
		return false;
	const int cause = call_result(c);

	if (cause && cause != EALREADY)
		dial_next(c, cause);
	return !cause && transaction_open(c);
}
