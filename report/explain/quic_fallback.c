/*
 * A browser tries QUIC wherever a site offers it, and falls back to TCP. Policies block it for just
 * that reason, so the try is no attempt on anything that the guest may not reach.
 */
#include "core/ports.h"
#include "core/text.h"
#include "report/explain/explain.h"

static void list_names_reached(const struct tables *tables, struct map *reached)
{
	tables_each_destination(tables, const struct destination, d) {
		const struct endpoint *p = d->place;

		if (p->protocol == IPPROTO_TCP && p->port == PORT_HTTPS && p->resolved &&
		    !p->inbound && p->decision->action == ACTION_ALLOWED)
			map_add_text(reached, p->resolved, NULL);
	}
}

static bool is_blocked_quic(const struct observation *hello)
{
	const struct destination *d = hello->destination;

	return d && !d->excuse && d->place->resolved && d->place->protocol == IPPROTO_UDP &&
	       d->place->port == PORT_HTTPS && decision_blocks(d->place->decision) &&
	       !d->place->decision->forged && !d->place->decision->built_in;
}

void explain_quic_fallback(struct tables *tables)
{
	struct map reached = { 0 };

	list_names_reached(tables, &reached);
	map_each(&tables->observations[OBSERVATION_TLS], struct observation, hello) {
		if (is_blocked_quic(hello) &&
		    text_equal(hello->texts[0], hello->destination->place->resolved) &&
		    map_find_text(&reached, hello->texts[0]))
			hello->destination->excuse = EXCUSE_ROUTINE;
	}
	map_free(&reached);
}
