#include "report/collect/flow.h"

#include "core/clock.h"
#include "core/ports.h"

#define IDLE (3 * MINUTE)

/* Without padding. */
struct flow_key {
	struct ip guest;
	struct ip peer;
	uint16_t guest_port;
	uint16_t peer_port;
	uint16_t protocol;
	uint16_t nic;
};

static void close_flow(struct flows *flows, struct flow *flow, bool early)
{
	decoding_finish(&flows->decoders, &flow->decoding, early);
	credit_restart(flows->tables, &flow->decoding.credit, &flow->decoding.last);
	map_remove(&flows->table, flow);
}

void flows_init(struct flows *flows, struct tables *tables, struct http_bodies *bodies)
{
	*flows = (struct flows){ tables, { sizeof(struct flow) } };
	decoders_init(&flows->decoders, tables, bodies);
}

void flows_finish(struct flows *flows)
{
	while (flows->table.count)
		close_flow(flows, map_first(&flows->table), false);
}

static void evict_flow(struct flows *flows)
{
	struct flow *oldest;

	while ((oldest = map_first(&flows->table))->used) {
		oldest->used = false;
		map_renew(&flows->table, oldest);
	}
	flows->tables->totals.cuts[CUT_FLOWS] +=
		!oldest->over && flows->now - oldest->decoding.last.time < IDLE;
	close_flow(flows, oldest, true);
}

static struct flow_key key_of(const struct packet *p, uint32_t nic, enum side side)
{
	/* Pings from the network are a flow apart from the guest's own. */
	const uint16_t pinged = packet_is_echo(p, side == SIDE_GUEST);

	if (side == SIDE_GUEST)
		return (struct flow_key){
			p->from,    p->to,       p->has_ports ? p->from_port : pinged,
			p->to_port, p->protocol, (uint16_t)nic
		};
	return (struct flow_key){ p->to,        p->from,     p->has_ports ? p->to_port : pinged,
				  p->from_port, p->protocol, (uint16_t)nic };
}

/* For a flow whose start was not captured, or was reordered. */
static bool looks_like_a_reply(const struct packet *p)
{
	if (packet_is_tcp(p) && p->tcp_flags & TCP_FLAG_SYN)
		return p->tcp_flags & TCP_FLAG_ACK;
	if (packet_is_udp(p) && p->from_port == PORT_DHCP_SERVER)
		return true;
	if (packet_is_tcp(p) && p->from_port < PORT_FIRST_EPHEMERAL &&
	    p->to_port >= PORT_FIRST_EPHEMERAL)
		return true;
	return p->has_ports ? p->from_port < 1024 && p->to_port >= 1024 : packet_is_echo(p, true);
}

static struct flow *start_flow(struct flows *flows, const struct packet *p, uint32_t nic,
			       enum side *side)
{
	struct totals *totals = &flows->tables->totals;
	const bool guessed = *side == SIDE_UNKNOWN;

	if (guessed)
		*side = looks_like_a_reply(p) ? SIDE_NETWORK : SIDE_GUEST;
	if (flows->table.count == FLOWS_MAX)
		evict_flow(flows);

	const struct flow_key key = key_of(p, nic, *side);
	struct flow *flow = map_add(&flows->table, &key, sizeof(key), NULL);

	*flow = (struct flow){ { .inbound = *side == SIDE_NETWORK
						    ? !looks_like_a_reply(p)
						    : packet_is_tcp(p) && looks_like_a_reply(p),
				 .first = true },
			       p->has_ports,
			       .decoding = { key.peer_port, guessed } };
	flow->decoding.credit.guest_port = p->has_ports ? key.guest_port : -1;
	flow->decoding.credit.opened = packet_opens(p);
	totals->tcp_flows += packet_is_tcp(p);
	totals->udp_flows += packet_is_udp(p);
	totals->other_flows += !p->has_ports;
	return flow;
}

static struct flow *look_up(const struct flows *flows, const struct packet *p, uint32_t nic,
			    enum side side)
{
	const struct flow_key key = key_of(p, nic, side);

	return map_find(&flows->table, &key, sizeof(key));
}

bool flows_take_reply(struct flows *flows, const struct packet *packet, uint32_t nic)
{
	struct flow *flow = look_up(flows, packet, nic, SIDE_NETWORK);

	if (!flow || !flow->replies)
		return false;
	flow->replies--;
	return true;
}

static bool starts_anew(const struct flow *flow, const struct packet *p, enum side side)
{
	const struct decoding *d = &flow->decoding;

	/* Whatever came before, a connection that the guest opens is its own. */
	if (d->decrypted || (side == SIDE_GUEST && flow->judged.inbound))
		return true;
	return d->has_start[side] ? d->start[side] != p->sequence + 1 : d->done[side];
}

struct flow *flows_find(struct flows *flows, const struct packet *p, uint32_t nic, enum side *side)
{
	enum side found = *side == SIDE_UNKNOWN ? SIDE_GUEST : *side;
	struct flow *flow = look_up(flows, p, nic, found);

	if (!flow && *side == SIDE_UNKNOWN)
		flow = look_up(flows, p, nic, found = SIDE_NETWORK);
	/* The same ports again, for another connection. */
	if (flow && packet_opens(p) && !p->fragment_offset && starts_anew(flow, p, found)) {
		close_flow(flows, flow, false);
		flow = NULL;
	}
	if (!flow)
		return start_flow(flows, p, nic, side);
	*side = found;
	if (packet_opens(p))
		credit_open(&flow->decoding.credit);
	flow->used = true;
	flow->over |= p->tcp_flags & (TCP_FLAG_FIN | TCP_FLAG_RST) ||
		      (found == SIDE_NETWORK && p->from_port == PORT_DNS);
	if (found == SIDE_NETWORK && flow->replies < UINT8_MAX)
		flow->replies++;
	return flow;
}
