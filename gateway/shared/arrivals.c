#include "gateway/shared/arrivals.h"

#include <string.h>

#include "core/clock.h"
#include "core/mem.h"

#define WAITING_MAX 64
/* A supervisor that is later than this has let the guest's lease lapse too. */
#define WAITING_TIME (3 * SECOND)

static bool is_from_guest(const struct gateway_state *state, const struct arrival *arrival)
{
	struct ip ip;

	if (!ip_of_socket(&arrival->peer.any, &ip))
		return false;
	for (size_t i = 0; ip.family == IP_V4 && i < SPEC_NICS_MAX; i++) {
		const uint32_t learned = state->usage->learned[i];

		if (learned && memcmp(&learned, ip.bytes, sizeof(learned)) == 0)
			return true;
	}
	return prefixes_contain(&state->config.guests, &ip);
}

/* Returns whether it is done with: served, or turned away if it may not wait. */
static bool settle(const struct gateway_state *state, struct arrival *arrival, bool may_wait)
{
	if (is_from_guest(state, arrival))
		arrival->serve(arrival->context, arrival);
	else if (may_wait)
		return false;
	io_close(&arrival->connection);
	return true;
}

static void admit(struct gateway_state *state, struct arrival *arrival)
{
	if (settle(state, arrival, state->usage->learns && state->waiting_count < WAITING_MAX))
		return;
	if (!state->waiting)
		state->waiting = mem_zeroed(WAITING_MAX, sizeof(*state->waiting));
	arrival->deadline = clock_steady() + WAITING_TIME;
	state->waiting[state->waiting_count++] = *arrival;
}

void arrivals_accept(struct gateway_state *state, int listener, arrival_server *serve,
		     void *context)
{
	struct arrival a = { .peer.len = sizeof(a.peer.v6), .serve = serve, .context = context };

	a.connection = accept4(listener, &a.peer.any, &a.peer.len, SOCK_CLOEXEC | SOCK_NONBLOCK);
	if (a.connection >= 0)
		admit(state, &a);
}

void arrivals_receive(struct gateway_state *state, int udp, arrival_server *serve, void *context)
{
	struct arrival a = {
		.peer.len = sizeof(a.peer.v6), .connection = -1, .serve = serve, .context = context
	};
	const ssize_t len =
		recvfrom(udp, a.datagram, sizeof(a.datagram), MSG_TRUNC, &a.peer.any, &a.peer.len);

	if (len < 0)
		return;
	a.len = (size_t)len;
	admit(state, &a);
}

bool arrivals_tick(struct gateway_state *state)
{
	const int64_t now = clock_steady();
	size_t kept = 0;

	for (size_t i = 0; i < state->waiting_count; i++) {
		if (!settle(state, &state->waiting[i], now < state->waiting[i].deadline))
			state->waiting[kept++] = state->waiting[i];
	}
	state->waiting_count = kept;
	return kept > 0;
}
