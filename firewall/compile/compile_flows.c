/*
 * The flow sets. The netdev family has no connection tracking, so the rules keep their own.
 *
 * Each direction has three chains. In "judge" a packet passes if it answers a flow that the other
 * side opened; any other is put to the policy. If that allows it, "allowed" writes its flow into a
 * set whose elements expire, and "pass" applies the limits and notes a first fragment for those
 * that follow. A key is the far address, the far port and the guest's port, whichever way the
 * packet goes, so an answer finds it. The outbound policy's lookups are in a fourth chain, "rules",
 * which is replaced when the host's addresses change.
 *
 * Whoever opens a flow is judged by the policy on every packet, and only the answering side rides
 * on the set. A reload thus stops the opener at once, and kernel/flows.c then stops the answers.
 *
 * With a transparent gateway, what neither a pinhole nor the operator's denial decides has a third
 * set of chains and flows. It passes with a mark, by which compile_catch.c takes it from there.
 */
#include "firewall/compile/compile_flows.h"

#include "core/ports.h"
#include "firewall/compile/compile_catch.h"
#include "firewall/compile/compiler.h"

/* Room for offload frames, which would otherwise never fit under a low rate. */
#define BYTE_BURST (128 * 1024)

/* The packets that travel one way. */
struct way {
	bool inbound;
	struct key flow;
	struct key peer;
	struct key datagram;
	/* Flows that were opened by packets going this way. */
	struct set *tcp;
	struct set *udp;
	struct set *others;
	struct set *fragments;
	struct chain *judge;
	struct chain *opened; /* the policy allowed it */
	struct chain *pass;
};

static const char *const kind_names[FLOW_KINDS] = { "out", "in", "caught" };

struct symbol flows_set(enum flow_kind kind, enum protocol protocol, enum ip_family family)
{
	return symbol("%s_%s%c", kind_names[kind], protocol_name(protocol),
		      family == IP_V4 ? '4' : '6');
}

static struct symbol allowed_chain(enum flow_kind kind, enum ip_family family)
{
	return symbol("%s_allowed%c", kind_names[kind], family == IP_V4 ? '4' : '6');
}

static bool catches(const struct policy *policy, enum ip_family family)
{
	return policy_is_transparent(policy) && family == IP_V4;
}

static struct way way_of(const struct stack *s, enum flow_kind kind)
{
	const bool inbound = kind == FLOWS_IN;
	const char *side = kind_names[kind];
	const enum field far = inbound ? s->source : s->target;
	struct way way = {
		.inbound = inbound,
		.flow = key_of(far, inbound ? SOURCE_PORT : TARGET_PORT,
			       inbound ? TARGET_PORT : SOURCE_PORT),
		.peer = key_of(far, META_PROTOCOL, FIELD_NONE),
		.datagram = key_of(inbound ? s->raw_source : s->raw_target,
				   s->family == IP_V4 ? IP4_ID : IP6_ID, META_PROTOCOL),
		.judge = table_chain(s->table, symbol("%s_judge%c", side, s->digit)),
		.opened = table_chain(s->table, allowed_chain(kind, s->family)),
		.pass = table_chain(s->table, symbol("%s_pass%c", side, s->digit)),
	};

	way.tcp = table_set(s->table, flows_set(kind, PROTOCOL_TCP, s->family), SET_TRACKED,
			    way.flow);
	way.udp = table_set(s->table, flows_set(kind, PROTOCOL_UDP, s->family), SET_TRACKED,
			    way.flow);
	way.others = table_set(s->table, flows_set(kind, PROTOCOL_OTHER, s->family), SET_TRACKED,
			       way.peer);
	way.fragments = table_set(s->table, symbol("%s_fragments%c", side, s->digit), SET_TRACKED,
				  way.datagram);
	return way;
}

void rule_for_later_fragment(const struct stack *s, struct chain *chain, struct term verdict)
{
	if (s->family == IP_V4)
		RULE(chain, unless(bits(0x1fff, is(IP4_FRAGMENT, 0))), verdict);
	else
		RULE(chain, is(IP6_NEXT, IPPROTO_FRAGMENT),
		     unless(bits(0xfff8, is(IP6_FRAGMENT, 0))), verdict);
}

static void add_answers(const struct stack *s, const struct way *way, const struct way *opener)
{
	const uint8_t echo_reply = s->family == IP_V4 ? 0 : 129;

	RULE(way->judge, IS_TCP, bits(TCP_RST, is(TCP_FLAGS, TCP_RST)),
	     in_set(way->flow, opener->tcp), remember(way->flow, opener->tcp, FOR_HANDSHAKE));
	RULE(way->judge, IS_TCP, unless(OPENING), in_set(way->flow, opener->tcp), go_to(way->pass));
	RULE(way->judge, IS_UDP, in_set(way->flow, opener->udp),
	     remember(way->flow, opener->udp, FOR_DATAGRAMS), go_to(way->pass));
	RULE(way->judge, s->is_icmp, is(ICMP_TYPE, echo_reply), in_set(way->peer, opener->others),
	     go_to(way->pass));
	RULE(way->judge, unless(IS_TCP), unless(s->is_icmp), in_set(way->peer, opener->others),
	     go_to(way->pass));
}

/*
 * A connection is kept for long, unless it is still opening or has begun to close. Its element is
 * always made with the long timeout and then cut short: the kernel keeps the first timeout, and
 * refuses a saved element that has more time left than that.
 */
static void add_tracking(const struct stack *s, const struct way *way)
{
	const struct set *closing =
		table_set(s->table, symbol("closing%c", s->digit), SET_TRACKED, way->flow);
	const struct term briefly = remember(way->flow, way->tcp, FOR_HANDSHAKE);
	const struct term for_long = remember(way->flow, way->tcp, FOR_CONNECTION);
	struct chain *chain = way->opened;

	RULE(chain, IS_TCP, OPENING, in_set(way->flow, closing), forget(way->flow, closing));
	RULE(chain, IS_TCP, OPENING, for_long, briefly, go_to(way->pass));
	if (way->inbound)
		RULE(chain, IS_TCP, unless(OPENING), unless(in_set(way->flow, way->tcp)),
		     REFUSE(IN_NO_FLOW));
	RULE(chain, IS_TCP, unless(bits(TCP_FIN | TCP_RST, is(TCP_FLAGS, 0))),
	     remember(way->flow, closing, FOR_HANDSHAKE));
	RULE(chain, IS_TCP, in_set(way->flow, closing), for_long, briefly, go_to(way->pass));
	RULE(chain, IS_TCP, for_long, go_to(way->pass));
	RULE(chain, IS_UDP, remember(way->flow, way->udp, FOR_DATAGRAMS), go_to(way->pass));
	RULE(chain, unless(IS_TCP), unless(IS_UDP), remember(way->peer, way->others, FOR_DATAGRAMS),
	     go_to(way->pass));
	RULE(chain, REFUSE(way->inbound ? IN_FLOW_TABLE_FULL : FLOW_TABLE_FULL));
}

static void add_limits(const struct stack *s, struct chain *chain)
{
	const struct policy *policy = s->policy;
	struct chain *limits = table_chain(s->table, symbol("limits"));
	const struct term bytes = { .kind = TERM_BYTE_RATE,
				    .amount = policy->rate,
				    .burst = BYTE_BURST };

	/* One chain for both families, so that they share one bucket. */
	if (!limits->count && policy->rate)
		RULE(limits,
		     unless(policy->rate_in_packets
				    ? packet_rate(policy->rate, (uint32_t)policy->rate)
				    : bytes),
		     REFUSE(RATE_LIMIT));
	if (limits->count == (policy->rate != 0) && policy->upload_quota)
		RULE(limits, (struct term){ .kind = TERM_OVER_QUOTA }, REFUSE(UPLOAD_QUOTA));
	if (limits->count)
		RULE(chain, visit(limits));
}

/*
 * The gateway's usual ports become this run's own on the way out, last of all, and the usual ones
 * again on the way in, first of all. No other rule and no capture sees the run's.
 */
static void add_steering(const struct stack *s, struct chain *chain, bool inbound)
{
	const struct prefix gateway = prefix_single(&s->policy->gateway);
	const enum field port = inbound ? SOURCE_PORT : TARGET_PORT;

	for (size_t i = 0; i <= SOCKET_PROXY && s->gateway; i++) {
		const uint8_t protocol = i == SOCKET_DNS_UDP ? IPPROTO_UDP : IPPROTO_TCP;
		const uint16_t usual = i == SOCKET_PROXY ? PORT_PROXY : PORT_DNS;
		const uint16_t own = s->gateway->ports[i];

		RULE(chain, is_within(inbound ? s->source : s->target, &gateway),
		     is(META_PROTOCOL, protocol), is(port, inbound ? own : usual),
		     set_port(protocol, port, inbound ? usual : own));
	}
}

/* A later fragment has no ports, so it passes only after its first fragment did. */
static void add_passing(const struct stack *s, const struct way *way, const struct set *partners,
			uint64_t seconds)
{
	const struct term note = remember(way->datagram, way->fragments, FOR_FRAGMENTS);

	if (s->family == IP_V4)
		RULE(way->pass, bits(0x2000, is(IP4_FRAGMENT, 0x2000)), note);
	else
		RULE(way->pass, is(IP6_NEXT, IPPROTO_FRAGMENT), note);
	if (partners)
		RULE(way->pass,
		     remember(key_of(s->raw_target, FIELD_NONE, FIELD_NONE), partners, seconds));
	if (!way->inbound)
		add_steering(s, way->pass, false);
	RULE(way->pass, ACCEPT);
}

/* From a pinhole's port to its peer, outside any flow: the guest is using it as a way out. */
static void refuse_inbound_ports(const struct stack *s, const struct way *out)
{
	struct chain *misuse = table_chain(s->table, symbol("inbound_port"));
	const struct symbol name = symbol("served%c", s->digit);
	scoped_rules struct rules served = { 0 };

	for (size_t i = 0; i < s->policy->inbound.count; i++) {
		const struct rule *rule = &s->policy->inbound.items[i];

		/* A range may take in the guest's own ephemeral ports; the policy judges those. */
		if (rule->allow && rule->has_ports && rule->first_port == rule->last_port)
			rules_add(&served, rule);
	}
	rules_index(&served);
	if (!misuse->count) {
		RULE(misuse, IS_TCP, unless(OPENING), REFUSE(NO_FLOW));
		RULE(misuse, REFUSE(INBOUND_PORT));
	}
	classify(s->table, out->judge,
		 &(struct classifier){ name.text, s->family, s->target, SOURCE_PORT, go_to(misuse),
				       false },
		 &served);
}

static struct term count_mode(const struct policy *policy)
{
	return count_in(symbol("mode_%s", policy_mode_name(policy->mode)).text);
}

const struct chain *compile_flows_lookups(struct table *table, const struct policy *policy,
					  enum ip_family family, enum classify_scope scope)
{
	const char digit = family == IP_V4 ? '4' : '6';
	const struct symbol name = symbol("out%c", digit);
	const struct term allowed =
		go_to(&(struct chain){ .name = allowed_chain(FLOWS_OUT, family) });
	const struct chain unmatched = { .name = symbol("%s_judge%c", kind_names[FLOWS_CAUGHT],
							digit) };
	struct chain *chain = table_chain(table, symbol("out_rules%c", digit));

	classify(table, chain,
		 &(struct classifier){ .name = name.text,
				       .family = family,
				       .address = family == IP_V4 ? IP4_TARGET : IP6_TARGET,
				       .port = TARGET_PORT,
				       .allowed = allowed,
				       .counted = true,
				       .scope = scope,
				       .host_revision = policy->host_revision,
				       .unmatched = catches(policy, family) ? &unmatched : NULL },
		 &policy->egress);
	if (catches(policy, family))
		RULE(chain, go_to(&unmatched));
	else
		RULE(chain, count_mode(policy), policy->mode == MODE_INTERNET ? allowed : DROP);
	return chain;
}

/* No later fragment follows a first one that is caught, since it would carry no mark. */
static void compile_caught(const struct stack *s, const struct way *caught)
{
	struct chain *taken = table_chain(s->table, symbol("caught_taken%c", s->digit));

	catch_add_tests(s->policy, caught->judge, taken);
	RULE(caught->judge, count_mode(s->policy), DROP);
	RULE(taken, bits(0x2000, is(IP4_FRAGMENT, 0x2000)), REFUSE(FRAGMENT));
	RULE(taken, count_in(CAUGHT_COUNTER), go_to(caught->opened));
	add_tracking(s, caught);
	add_limits(s, caught->pass);
	RULE(caught->pass, catch_mark(s->gateway), ACCEPT);
}

static void compile_outbound(struct stack *s, const struct way *out, const struct way *in,
			     const struct set *contacted)
{
	add_answers(s, out, in);
	refuse_inbound_ports(s, out);
	RULE(out->judge,
	     go_to(compile_flows_lookups(s->table, s->policy, s->family, CLASSIFY_ALL)));
	add_tracking(s, out);
	add_limits(s, out->pass);
	add_passing(s, out, contacted, FOR_DATAGRAMS);

	s->later_from_guest = table_chain(s->table, symbol("out_later%c", s->digit));
	RULE(s->later_from_guest, unless(in_set(out->datagram, out->fragments)), REFUSE(FRAGMENT));
	add_limits(s, s->later_from_guest);
	RULE(s->later_from_guest, in_set(out->datagram, out->fragments), ACCEPT);
}

/* Errors such as "too big" come from any router, and must quote a packet to a known address. */
static void add_icmp_errors(const struct stack *s, const struct way *in,
			    const struct set *contacted)
{
	if (s->family == IP_V6) {
		RULE(in->judge, s->is_icmp, between(ICMP_TYPE, 1, 4),
		     field_in(IP6_QUOTED_TARGET, contacted), ACCEPT);
		return;
	}
	RULE(in->judge, s->is_icmp, is(ICMP_TYPE, 3), field_in(IP4_QUOTED_TARGET, contacted),
	     ACCEPT);
	RULE(in->judge, s->is_icmp, between(ICMP_TYPE, 11, 12),
	     field_in(IP4_QUOTED_TARGET, contacted), ACCEPT);
}

static void compile_inbound(struct stack *s, const struct way *in, const struct way *out,
			    const struct set *contacted)
{
	const struct symbol name = symbol("in%c", s->digit);
	const struct prefixes *resolvers = &s->policy->resolvers;

	add_steering(s, in->judge, true);
	add_answers(s, in, out);
	if (catches(s->policy, s->family)) {
		const struct way caught = way_of(s, FLOWS_CAUGHT);

		compile_caught(s, &caught);
		add_answers(s, in, &caught);
	}
	add_icmp_errors(s, in, contacted);
	classify(s->table, in->judge,
		 &(struct classifier){ name.text, s->family, s->source, TARGET_PORT,
				       go_to(in->opened), true },
		 &s->policy->inbound);
	RULE(in->judge, REFUSE(IN_UNSOLICITED));
	RULE(in->opened,
	     remember(key_of(s->raw_source, FIELD_NONE, FIELD_NONE), s->neighbours, FOR_DATAGRAMS));
	add_tracking(s, in);
	add_passing(s, in, NULL, 0);

	s->later_to_guest = table_chain(s->table, symbol("in_later%c", s->digit));
	RULE(s->later_to_guest, in_set(in->datagram, in->fragments), ACCEPT);
	/* A large DNS reply's fragments may overtake its first. */
	for (size_t i = 0; i < resolvers->count; i++) {
		if (resolvers->items[i].base.family == s->family)
			RULE(s->later_to_guest, IS_UDP, is_within(s->source, &resolvers->items[i]),
			     field_in(s->raw_source, contacted), ACCEPT);
	}
	RULE(s->later_to_guest, REFUSE(IN_FRAGMENT));
}

void compile_flows(struct stack *s)
{
	const struct way out = way_of(s, FLOWS_OUT);
	const struct way in = way_of(s, FLOWS_IN);
	const struct key address = key_of(s->raw_target, FIELD_NONE, FIELD_NONE);
	const struct set *contacted =
		table_set(s->table, symbol("contacted%c", s->digit), SET_TRACKED, address);

	s->neighbours = table_set(s->table, symbol("neighbours%c", s->digit), SET_TRACKED, address);
	s->from_guest = out.judge;
	s->to_guest = in.judge;
	compile_outbound(s, &out, &in, contacted);
	compile_inbound(s, &in, &out, contacted);
}
