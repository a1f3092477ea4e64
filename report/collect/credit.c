#include "report/collect/credit.h"

#include "core/ports.h"
#include "core/units.h"
#include "report/tables/naming.h"

#define CONTACT_PAYLOAD_MAX (32 * KIB)

/* Clocks and resolvers are asked at a steady pace by design. */
static bool may_be_beacon(const struct credit *c)
{
	const struct endpoint *p = c->destination->place;
	const uint64_t *payload = c->amounts.payload;

	return c->guest_port >= 0 && !p->noise && !p->excuse && !p->inbound &&
	       !(p->protocol == IPPROTO_UDP && (p->port == PORT_DNS || p->port == PORT_NTP)) &&
	       payload[SIDE_GUEST] + payload[SIDE_NETWORK] <= CONTACT_PAYLOAD_MAX;
}

void credit_restart(struct tables *tables, struct credit *c, const struct mark *mark)
{
	if (c->destination && c->amounts.frames[SIDE_GUEST] && may_be_beacon(c))
		tables_add_contact(tables, &(struct contact){ c->destination, NULL, c->first.time,
							      c->first.frame,
							      c->amounts.payload[SIDE_GUEST] });
	c->amounts = (struct amounts){ 0 };
	c->first = *mark;
}

void credit_open(struct credit *c)
{
	if (!c->opened && c->destination)
		c->destination->opened++;
	c->opened = true;
}

static void join(struct tables *tables, struct credit *c, struct destination *d)
{
	c->destination = d;
	if (!d)
		return;
	d->seen.count++;
	d->opened += c->opened;
	if (c->event)
		tables->events[c->event - 1].destination = d;
	else if (!d->seen.ignored && !d->place->noise)
		c->event = tables_add_event(
			tables, &(struct event){ c->first, d, .guest_port = c->guest_port });
}

static struct endpoint with_claim(const struct tables *tables, const struct credit *c,
				  struct endpoint place)
{
	const bool confirmed =
		c->claimed && !c->proxied && naming_resolved_to(tables, c->claimed, &place.address);

	if (confirmed)
		place.resolved = c->claimed;
	place.claimed = confirmed ? NULL : c->claimed;
	place.proxied = c->proxied;
	return place;
}

void credit_set(struct tables *tables, struct credit *c, struct endpoint place,
		const struct mark *mark)
{
	struct destination *d = tables_destination(tables, with_claim(tables, c, place), mark);

	if (d == c->destination)
		return;
	credit_restart(tables, c, mark);
	c->event = 0;
	join(tables, c, d);
}

void credit_set_alone(struct tables *tables, struct credit *c, struct endpoint place,
		      const struct mark *mark)
{
	*c = (struct credit){ tables_destination(tables, place, mark), NULL, *mark,
			      .guest_port = -1 };
	if (c->destination && !c->destination->seen.count)
		join(tables, c, c->destination);
	c->event = 0;
}

static void move(struct tables *tables, struct credit *c)
{
	struct destination *from = c->destination;
	struct destination *to =
		tables_destination(tables, with_claim(tables, c, *from->place), &c->first);

	tables->totals.cuts[CUT_DESTINATIONS] += !to;
	if (!to || to == from)
		return;
	from->seen.count--;
	from->opened -= c->opened;
	amounts_add(&from->amounts, &c->amounts, -1);
	amounts_add(&to->amounts, &c->amounts, 1);
	join(tables, c, to);
}

void credit_claim(struct tables *tables, struct credit *c, const char *name, bool to_proxy,
		  const struct mark *mark)
{
	if (!c->destination)
		return;

	const struct endpoint *place = c->destination->place;
	/* A web server takes such a request too, and goes nowhere for it. */
	const bool proxied = to_proxy && place->port != PORT_HTTP && place->port != PORT_HTTPS;
	const struct naming *naming = naming_note(tables, name, false);
	const char *claimed =
		naming && (naming->listed || proxied) ? map_key(&tables->names, naming) : NULL;
	const bool first = !c->claimed;

	if (!claimed || claimed == c->claimed)
		return;
	c->claimed = claimed;
	c->proxied = proxied;
	if (first)
		move(tables, c);
	else
		credit_set(tables, c, *place, mark);
}

void credit_add(struct tables *tables, struct credit *c, const struct captured *frame,
		size_t payload)
{
	struct amounts one = { 0 };

	one.frames[frame->side] = 1;
	one.bytes[frame->side] = frame->length;
	one.payload[frame->side] = payload;
	amounts_add(&c->amounts, &one, 1);
	if (c->event)
		tables->events[c->event - 1].bytes[frame->side] += frame->length;
	if (!c->destination)
		return;
	c->destination->seen.last = frame->mark.time;
	amounts_add(&c->destination->amounts, &one, 1);
}
