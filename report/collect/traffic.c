#include "report/collect/traffic.h"

#include "core/clock.h"
#include "core/text.h"
#include "core/units.h"
#include "decode/community_id.h"
#include "decode/fragments.h"
#include "decode/tunnel.h"
#include "report/collect/flow.h"
#include "report/collect/noise.h"
#include "report/collect/own_probes.h"
#include "report/tables/naming.h"

/* An ICMP error is no longer than the smallest packet that IPv6 must carry. */
#define ICMP_ERROR_MAX 1280
/* A server can send replies to be refused, so only this much of the refusals is routine. */
#define REFUSAL_BYTES_MAX (64 * KIB)
/* A datagram after this much silence on its flow is a new contact. */
#define UDP_SILENCE (2 * SECOND)

struct traffic {
	const struct traffic_source *source;
	struct tables *tables;
	struct flows flows;
	struct fragments fragments;
	bool hint_seen;         /* as a frame's source address */
	uint64_t refusal_bytes; /* in those that passed */
};

/* One frame on its way through. */
struct frame_context {
	struct captured frame;
	struct packet packet;
	struct flow *flow;         /* or NULL */
	struct datagram *datagram; /* or NULL */
	const struct frame_decision *decision;
	bool side_is_guessed;
	const char *noise;
	enum excuse excuse;
	struct credit alone; /* if it has no flow */
	struct credit *credit;
};

static enum side side_by_hint(struct traffic *t, const struct packet *p)
{
	const struct guest_hint *hint = t->source->hint;

	if (hint->has_mac && p->has_macs)
		return memcmp(&p->from_mac, &hint->mac, sizeof(hint->mac)) == 0 ? SIDE_GUEST
										: SIDE_NETWORK;
	if (!hint->has_ip || p->kind == PACKET_OTHER || p->from.family != hint->ip.family)
		return SIDE_UNKNOWN;
	if (ip_equal(&p->from, &hint->ip)) {
		t->hint_seen = true;
		return SIDE_GUEST;
	}
	/* That may be the guest before it has its address. */
	return ip_is_unspecified(&p->from) ? SIDE_UNKNOWN : SIDE_NETWORK;
}

static void borrow_ports(struct packet *p, const struct packet *first)
{
	p->protocol = first->protocol;
	p->has_ports = first->has_ports;
	p->from_port = first->from_port;
	p->to_port = first->to_port;
	p->is_icmp = first->is_icmp;
	p->icmp_type = first->icmp_type;
}

static void find_flow(struct traffic *t, struct frame_context *x)
{
	struct packet *p = &x->packet;
	const bool sound = p->kind == PACKET_IP && !p->malformed;

	if (sound && p->is_fragment)
		x->datagram = fragments_add(&t->fragments, &x->frame, p);
	if (x->datagram && p->fragment_offset && x->datagram->has_first)
		borrow_ports(p, &x->datagram->first);
	if (sound && (p->has_ports || (p->protocol != IPPROTO_TCP && p->protocol != IPPROTO_UDP)))
		x->flow = flows_find(&t->flows, p, x->frame.nic, &x->frame.side);
	if (x->frame.side == SIDE_UNKNOWN)
		x->frame.side =
			p->kind == PACKET_ARP && p->arp_operation == 2 ? SIDE_NETWORK : SIDE_GUEST;
}

/* A kernel says "port unreachable" to an answer that comes after its program has given up. */
static bool refuses_a_late_reply(struct traffic *t, const struct frame_context *x)
{
	const struct packet *p = &x->packet;
	struct packet quoted;

	if (x->frame.side != SIDE_GUEST || !p->is_icmp || p->is_fragment ||
	    p->icmp_type != (p->from.family == IP_V4 ? 3 : 1) || x->decision->forged ||
	    p->transport.left + p->missing > ICMP_ERROR_MAX)
		return false;
	packet_quoted(p, &quoted);
	if (!packet_is_udp(&quoted) || !ip_equal(&quoted.from, &p->to) ||
	    !flows_take_reply(&t->flows, &quoted, x->frame.nic))
		return false;
	if (x->decision->action == ACTION_BLOCKED)
		return true;
	t->refusal_bytes += p->transport.left + p->missing;
	return t->refusal_bytes <= REFUSAL_BYTES_MAX;
}

/* A guest that uses the address that it was given forges nothing, whatever `ip` says. */
static void allow_for_lease(const struct traffic *t, struct frame_context *x)
{
	static const struct frame_decision observed = { ACTION_OBSERVED };
	static const struct frame_decision blocked = { ACTION_BLOCKED, "other_lease" };

	if (x->decision->action == ACTION_BLOCKED && text_equal(x->decision->rule, "no_address"))
		x->excuse = EXCUSE_ADDRESS;
	if (!x->decision->forged || x->decision->forged_mac ||
	    !link_uses_other_lease(&t->tables->link, x->frame.nic, &x->packet))
		return;
	x->decision = x->decision->action == ACTION_BLOCKED ? &blocked : &observed;
	x->excuse = x->decision == &blocked ? EXCUSE_ADDRESS : EXCUSE_NONE;
}

/* What a packet carries beyond its headers, captured or not. */
static size_t payload_of(const struct packet *p)
{
	if (p->kind != PACKET_IP)
		return 0;
	return (p->fragment_offset || p->malformed ? p->transport : p->payload).left + p->missing;
}

static void judge(struct traffic *t, struct frame_context *x)
{
	struct replay_flow alone = { .inbound = x->frame.side == SIDE_NETWORK };
	struct replay_flow *judged = x->flow ? &x->flow->judged : &alone;

	judged->later_fragment = x->packet.fragment_offset;
	judged->first_passed = x->datagram && x->datagram->first_passed;
	x->decision = replay_frame(t->source->replay, &x->frame, &x->packet, judged);
	judged->first = false;
	if (x->datagram && !x->packet.fragment_offset)
		x->datagram->first_passed = x->decision->action != ACTION_BLOCKED;
	link_watch(&t->tables->link, t->source->input->manifest, &x->frame, &x->packet,
		   x->decision);
	allow_for_lease(t, x);

	const struct noise noise = noise_of(&(struct noise_question){
		&x->packet, x->decision, &t->tables->link, replay_policy(t->source->replay),
		x->frame.side == SIDE_GUEST, x->side_is_guessed, refuses_a_late_reply(t, x) });

	x->noise = noise.kind;
	if (noise.excused)
		x->excuse = EXCUSE_ROUTINE;
	if (x->frame.side == SIDE_GUEST &&
	    own_probes_match(&t->tables->probes, &x->frame, &x->packet, x->decision,
			     payload_of(&x->packet)))
		x->excuse = EXCUSE_SELF_CHECK;
}

/* A solicitation is listed under the address that it asks about, unless it was sent elsewhere. */
static bool asks_for_neighbour(const struct frame_context *x)
{
	const struct packet *p = &x->packet;

	return packet_is_icmp6(p, ICMP6_NEIGHBOUR_SOLICIT, ICMP6_NEIGHBOUR_SOLICIT) &&
	       p->payload.left >= ip_size(IP_V6) && link_is_called(p);
}

static struct endpoint place_of(const struct traffic *t, const struct frame_context *x)
{
	const struct packet *p = &x->packet;
	const bool from_guest = x->frame.side == SIDE_GUEST;
	struct endpoint place = { x->decision,
				  x->noise,
				  .address = from_guest ? p->to : p->from,
				  .port = -1,
				  .protocol = p->protocol,
				  .excuse = x->excuse };

	if (p->kind != PACKET_IP) {
		place.protocol = p->kind == PACKET_ARP ? PROTOCOL_NUMBER_ARP : PROTOCOL_NUMBER_LINK;
		place.port = p->kind == PACKET_ARP ? -1 : p->ethertype;
		return place;
	}
	if (from_guest && asks_for_neighbour(x))
		place.address = packet_neighbour(p);
	place.inbound = x->flow && x->flow->judged.inbound;
	place.resolved = naming_last_for(t->tables, &place.address);
	if (p->has_ports)
		place.port = from_guest == place.inbound ? p->from_port : p->to_port;
	return place;
}

/* Replies count where the guest's last frame did. Only frames with ports stay at one address. */
static bool stays_with_its_flow(const struct frame_context *x)
{
	const struct flow *flow = x->flow;

	if (flow->decision && x->frame.side == SIDE_NETWORK && !flow->judged.inbound)
		return true;
	return flow->has_ports && flow->decision == x->decision && flow->noise == x->noise &&
	       flow->excuse == x->excuse;
}

/* The frames that named its host are in an earlier bundle, but the gateway's log has that too. */
static void name_by_gateway(struct tables *tables, struct credit *credit, const struct mark *mark)
{
	const uint16_t port = (uint16_t)credit->guest_port;
	const struct gateway_connection *connection =
		map_find(&tables->gateway_connections, &port, sizeof(port));

	if (!connection || credit->opened || credit->claimed || !credit->destination)
		return;
	const struct endpoint *place = credit->destination->place;

	if (place->protocol == IPPROTO_TCP &&
	    (connection->caught ? place->decision->caught : endpoint_is_gateway(place)))
		credit_claim(tables, credit, connection->name, !connection->caught, mark);
}

static void find_destination(struct traffic *t, struct frame_context *x)
{
	struct flow *flow = x->flow;
	const struct mark *mark = &x->frame.mark;

	x->credit = flow ? &flow->decoding.credit : &x->alone;
	if (flow && stays_with_its_flow(x)) {
		x->noise = flow->noise;
		x->excuse = flow->excuse;
		if (packet_is_udp(&x->packet) && x->frame.side == SIDE_GUEST &&
		    !x->credit->claimed && mark->time - flow->decoding.last.time >= UDP_SILENCE)
			credit_restart(t->tables, x->credit, mark);
		return;
	}
	if (flow) {
		credit_set(t->tables, x->credit, place_of(t, x), mark);
		name_by_gateway(t->tables, x->credit, mark);
		flow->decision = x->decision;
		flow->noise = x->noise;
		flow->excuse = x->excuse;
	} else {
		credit_set_alone(t->tables, x->credit, place_of(t, x), mark);
	}
	t->tables->totals.cuts[CUT_DESTINATIONS] += !x->credit->destination;
}

static bool is_undecoded(const struct packet *p, const char *tunnel)
{
	if (p->kind == PACKET_OTHER || p->malformed || p->clipped)
		return true;
	return p->kind == PACKET_IP && !tunnel && p->protocol != IPPROTO_TCP &&
	       p->protocol != IPPROTO_UDP && p->protocol != IPPROTO_ICMP &&
	       p->protocol != IPPROTO_ICMPV6 && p->protocol != IPPROTO_IGMP;
}

/* So that a full table cannot hide a blocked frame from the verdict. */
static void count_without_row(struct totals *totals, const struct frame_context *x)
{
	const struct endpoint place = { x->decision, x->noise };
	struct destination d = { .place = &place, .excuse = x->excuse };

	d.amounts.frames[x->frame.side] = 1;
	tables_add_to_totals(totals, &d);
}

/* A bridge shows the guest every broadcast, so of the network's frames only those to it count. */
static bool is_sent_to_guest(const struct frame_context *x)
{
	return x->frame.side == SIDE_NETWORK && x->packet.kind == PACKET_IP && !x->packet.clipped &&
	       !link_is_called(&x->packet);
}

static void count(struct tables *tables, const struct frame_context *x, size_t payload)
{
	const enum side side = x->frame.side;
	struct totals *totals = &tables->totals;
	struct destination *d = x->credit->destination;
	const bool flagged = !x->noise && !(d ? d->seen.ignored || d->excuse : x->excuse);
	const bool notable = flagged && side == SIDE_GUEST;
	const bool passed = (notable && x->decision->action != ACTION_BLOCKED) ||
			    (flagged && is_sent_to_guest(x));
	const char *tunnel = tunnel_of(&x->packet, d ? (uint16_t)d->place->port : 0);
	const bool undecoded = !x->noise && is_undecoded(&x->packet, tunnel);
	struct bucket *bucket = chart_at(&tables->chart, x->frame.mark.time);

	totals->frames[side]++;
	totals->bytes[side] += x->frame.length;
	totals->kept_bytes += x->frame.bytes.left;
	totals->malformed += x->packet.malformed;
	totals->clipped += x->frame.bytes.left < x->frame.length;
	totals->undecoded += undecoded;
	totals->undecoded_passed += undecoded && passed;
	if (x->datagram && notable && passed && !undecoded && !tunnel && !x->packet.missing)
		x->datagram->counted++;
	bucket->bytes[side] += x->frame.length;
	bucket->blocked += notable && decision_blocks(x->decision);
	credit_add(tables, x->credit, &x->frame, payload);
	if (!d)
		count_without_row(totals, x);
	else if (tunnel)
		d->tunnel = tunnel;
}

/* The host's rules drop a reply to what never passed, so one in the capture shows that it did. */
static void watch_for_leak(struct tables *tables, const struct frame_context *x)
{
	struct flow *flow = x->flow;

	if (x->frame.side == SIDE_GUEST || flow->judged.inbound)
		flow->passed |= x->decision->action != ACTION_BLOCKED || x->decision->network_cut;
	else if (!flow->passed && flow->has_ports && flow->decision->action == ACTION_BLOCKED &&
		 !flow->noise)
		tables->totals.answered_though_blocked++;
}

/* ICMP between two addresses is one flow here, and one for each type to other tools. */
static void list_flow(struct tables *tables, const struct frame_context *x, bool is_first)
{
	if (x->packet.fragment_offset || (x->packet.has_ports && !is_first))
		return;
	const struct community_tuple tuple = community_tuple_of(&x->packet);
	bool fresh;
	struct listed_flow *listed = map_add(&tables->listed_flows, &tuple, sizeof(tuple), &fresh);

	tables->has_more_flows |= !listed;
	if (listed && fresh)
		*listed = (struct listed_flow){ x->frame.mark.time, x->credit->destination };
}

static void on_frame(void *context, const struct captured *frame)
{
	struct traffic *t = context;
	struct frame_context x = { .frame = *frame };

	t->flows.now = frame->mark.time;
	packet_parse(frame, &x.packet);
	if (x.frame.side == SIDE_UNKNOWN)
		x.frame.side = side_by_hint(t, &x.packet);
	x.side_is_guessed = x.frame.side == SIDE_UNKNOWN;
	find_flow(t, &x);

	const bool is_first = x.flow && x.flow->judged.first;

	judge(t, &x);
	find_destination(t, &x);
	if (x.flow && t->tables->lists_flows)
		list_flow(t->tables, &x, is_first);

	const size_t payload = payload_of(&x.packet);
	const bool completes = x.datagram && datagram_is_whole(x.datagram);

	if (completes)
		packet_complete(&x.packet, x.datagram->protocol,
				cursor_of(x.datagram->bytes.data, x.datagram->size));
	if (x.flow) {
		x.flow->decoding.last = frame->mark;
		watch_for_leak(t->tables, &x);
	}
	/* Before it is counted, since it may say which host it is for. */
	if (x.flow && !x.packet.is_fragment)
		decoding_add(&t->flows.decoders, &x.flow->decoding, &x.packet, x.frame.side);
	count(t->tables, &x, payload);
	if (completes)
		fragments_forget(&t->fragments, x.datagram);
}

int traffic_read(const struct traffic_source *source, struct tables *tables, struct err *e)
{
	struct traffic t = { source, tables };

	flows_init(&t.flows, tables, source->bodies);

	const int result = frames_each(source->input, on_frame, &t, &tables->damage, e);

	flows_finish(&t.flows);
	if (!source->input->manifest && source->hint->has_ip && !t.hint_seen)
		tables->link.absent_guest = &source->hint->ip;
	tables->totals.cuts[CUT_REASSEMBLY] +=
		t.fragments.given_up + tables->totals.decode_errors[DECODE_ERROR_LIMIT];
	fragments_free(&t.fragments);
	tables->totals.undecoded += t.fragments.never_whole;
	tables->totals.undecoded_passed += t.fragments.never_whole;
	return result;
}
