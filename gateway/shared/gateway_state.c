#include "gateway/shared/gateway_state.h"

#include <inttypes.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/text.h"
#include "core/units.h"

#define QUESTION_BURST (2 * SECOND)

bool gate_serves(const struct gate *gate, const struct endpoint *peer)
{
	struct ip ip;

	return ip_of_socket(&peer->any, &ip) && prefixes_contain(&gate->guests, &ip);
}

int gate_accept(const struct gate *gate, int listener)
{
	struct endpoint peer = { .len = sizeof(peer.v6) };
	int fd = accept4(listener, &peer.any, &peer.len, SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (fd >= 0 && !gate_serves(gate, &peer))
		io_close(&fd);
	return fd;
}

bool gate_takes_question(struct gate *gate)
{
	const int64_t now = clock_steady();
	const int64_t from = gate->asked_until > now ? gate->asked_until : now;

	if (from - now >= QUESTION_BURST)
		return false;
	gate->asked_until = from + SECOND / (int64_t)gate->policy.gateway_settings.dns_rate;
	return true;
}

struct known_name *gate_admit_name(struct gate *gate, const char *name, struct ruling *ruling)
{
	const uint64_t most = gate->policy.gateway_settings.dns_names;
	struct known_name *known = map_find_text(&gate->names, name);

	if (known)
		return known;
	if (gate->tally->names >= most) {
		ruling_set(ruling, RULED_REFUSED, "dns_names", "dns_names = %" PRIu64 " is used up",
			   most);
		return NULL;
	}
	if (!logbook_write(&gate->log, "lookup", json_build("{so}", "name", logbook_text(name)),
			   ruling, false)) {
		logbook_refuse(ruling);
		return NULL;
	}
	text_put(gate->tally->admitted[gate->tally->names], sizeof(*gate->tally->admitted), "%s",
		 name);
	gate->tally->names++;
	return map_add_text(&gate->names, name, NULL);
}

uint64_t gate_left(const struct gate *gate, enum cap cap)
{
	const uint64_t most = gate->policy.gateway_settings.caps[cap];

	return most > gate->tally->used[cap] ? most - gate->tally->used[cap] : 0;
}

void gate_refuse_for_cap(const struct gate *gate, enum cap cap, struct ruling *ruling)
{
	ruling_set(ruling, RULED_REFUSED, cap_name(cap), "%s = %s", cap_name(cap),
		   units_format_size(gate->policy.gateway_settings.caps[cap]).text);
}
