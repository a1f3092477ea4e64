/* The tests run one battery of frames through the kernel and through this, and compare. */
#include <linux/if_ether.h>

#include "core/mem.h"
#include "core/text.h"
#include "firewall/replay/replay_state.h"

/* Beside enum reason. */
enum {
	PASSES = REASONS,
	ASK_THE_POLICY,
};

#define ARP_SIZE_MAX 46
#define DISCOVERY_SIZE_MAX 48

static bool same_mac(const struct mac *a, const struct mac *b)
{
	return memcmp(a, b, sizeof(*a)) == 0;
}

static bool has_address(const struct nic_spec *nic, enum ip_family family)
{
	for (size_t i = 0; i < nic->ips.count; i++) {
		if (nic->ips.items[i].family == family)
			return true;
	}
	return false;
}

static bool is_own(const struct nic_spec *nic, const struct ip *ip)
{
	const struct ip link_local = ip_link_local_of(&nic->mac);

	for (size_t i = 0; i < nic->ips.count; i++) {
		if (ip_equal(&nic->ips.items[i], ip))
			return true;
	}
	return nic->has_mac && has_address(nic, IP_V6) && ip_equal(ip, &link_local);
}

static bool is_foreign(const struct nic_spec *nic, const struct ip *ip)
{
	return has_address(nic, ip->family) && !is_own(nic, ip);
}

static bool is_infrastructure(const struct policy *policy, const struct ip *ip)
{
	return prefixes_contain(&policy->routers, ip) || prefixes_contain(&policy->resolvers, ip) ||
	       prefixes_contain(&policy->dhcp_servers, ip);
}

static bool may_claim(const struct policy_replay *r, const struct nic_spec *nic,
		      const struct ip *ip)
{
	return has_address(nic, ip->family) ? is_own(nic, ip) : !is_infrastructure(&r->policy, ip);
}

static bool has_heard(const struct policy_replay *r, const struct ip *ip, enum heard how)
{
	const uint64_t *heard = map_find(&r->heard, ip, sizeof(*ip));

	return heard && *heard & how;
}

static int ask_about(const struct policy_replay *r, const struct ip *ip)
{
	return is_infrastructure(&r->policy, ip) || has_heard(r, ip, HEARD_CALLING) ||
			       replay_has_pinhole(r, ip)
		       ? PASSES
		       : ARP_FOR_OTHERS;
}

static int check_arp(const struct policy_replay *r, const struct nic_spec *nic,
		     const struct packet *p)
{
	const bool request = p->arp_operation == 1;

	if (p->malformed || p->network.left > ARP_SIZE_MAX || (!request && p->arp_operation != 2) ||
	    (nic->has_mac && !same_mac(&p->arp_mac, &nic->mac)))
		return FORGED_ARP;
	if (request && ip_is_unspecified(&p->from) && is_own(nic, &p->to))
		return ARP_ANNOUNCE;
	if (!may_claim(r, nic, &p->from))
		return FORGED_ARP;
	if (!request && has_heard(r, &p->to, HEARD_ASKING))
		return PASSES;
	return is_own(nic, &p->to) ? ARP_ANNOUNCE : request ? ask_about(r, &p->to) : ARP_FOR_OTHERS;
}

static bool is_for_link_group(const struct packet *p)
{
	return p->to.bytes[0] == 0xff && p->to.bytes[1] == 2;
}

static int check_discovery(const struct policy_replay *r, const struct nic_spec *nic,
			   const struct packet *p)
{
	const bool solicits = p->icmp_type == ICMP6_NEIGHBOUR_SOLICIT;
	const struct ip about = packet_neighbour(p);

	if (p->hops != 255 || p->transport.left > DISCOVERY_SIZE_MAX)
		return MALFORMED;
	if (p->is_fragment)
		return FRAGMENT;
	if (ip_is_unspecified(&p->from) ? solicits : !may_claim(r, nic, &p->from))
		return ip_is_unspecified(&p->from) ? ARP_ANNOUNCE : FORGED_IP;
	if (p->icmp_type == ICMP6_ROUTER_SOLICIT)
		return is_for_link_group(p) ? PASSES : LINK_TRAFFIC;
	if (solicits && (is_for_link_group(p) || prefixes_contain(&r->policy.routers, &p->to)))
		return ask_about(r, &about);
	if (!solicits && !may_claim(r, nic, &about))
		return FORGED_ARP;
	return has_heard(r, &p->to, HEARD_ASKING) ? PASSES
	       : p->to_mac.bytes[0] & 1           ? ARP_ANNOUNCE
						  : ARP_FOR_OTHERS;
}

static int check_dhcp(const struct policy_replay *r, const struct nic_spec *nic,
		      const struct packet *p)
{
	static const struct ip everyone = { IP_V4, { 255, 255, 255, 255 } };
	const uint64_t own_mac =
		cursor_peek(cursor_of(&nic->mac, sizeof(nic->mac)), 0, sizeof(nic->mac));

	if (!r->policy.dhcp_servers.count || p->from_port != 68 || p->to_port != 67 ||
	    p->is_fragment || cursor_peek(p->payload, 0, 1) != 1 ||
	    cursor_peek(p->payload, 236, 4) != 0x63825363 ||
	    (nic->has_mac && cursor_peek(p->payload, 28, 6) != own_mac))
		return DHCP_PORT;
	if (!ip_is_unspecified(&p->from) && is_foreign(nic, &p->from))
		return FORGED_IP;
	return ip_equal(&p->to, &everyone) || prefixes_contain(&r->policy.dhcp_servers, &p->to)
		       ? PASSES
		       : DHCP_PORT;
}

static int check_headers(const struct packet *p)
{
	const bool tcp = p->protocol == IPPROTO_TCP;
	const bool short_header = p->transport.left + p->missing < (tcp ? 20U : 8U);
	const uint8_t next = p->fragment_protocol;

	/* The kernel does not look at the length that TCP states for its header. */
	if (p->kind != PACKET_IP || (p->malformed && !p->has_ports))
		return MALFORMED;
	if (p->from.family == IP_V6 && p->has_options && !p->has_route && !p->is_fragment &&
	    packet_is_listener_report(p) && p->hops == 1 && is_for_link_group(p))
		return ip_is_unspecified(&p->from) || ip_is_link_local(&p->from) ? PASSES
										 : FORGED_IP;
	if (p->from.family == IP_V6 && p->is_fragment &&
	    (next == IPPROTO_HOPOPTS || next == IPPROTO_ROUTING || next == IPPROTO_DSTOPTS ||
	     next == IPPROTO_FRAGMENT))
		return FRAGMENT;
	if (p->has_options)
		return SOURCE_ROUTE;
	if (p->fragment_offset)
		return tcp && p->fragment_offset <= 16 ? FRAGMENT : ASK_THE_POLICY;
	return !short_header ? ASK_THE_POLICY : p->is_fragment ? FRAGMENT : MALFORMED;
}

static int check_ip(const struct policy_replay *r, const struct nic_spec *nic,
		    const struct packet *p, const struct replay_flow *flow)
{
	const bool v4 = p->from.family == IP_V4;
	const bool first = !flow->later_fragment;
	const int headers = check_headers(p);

	if (headers != ASK_THE_POLICY)
		return headers;
	if (first && p->is_icmp &&
	    (p->icmp_type == (v4 ? 9 : ICMP6_ROUTER_ADVERT) || p->icmp_type == (v4 ? 5 : 137)))
		return ROUTER_ADVERT;
	if (first && packet_is_udp(p) && p->from_port == (v4 ? 67 : 547))
		return DHCP_OFFER;
	if (first && v4 && packet_is_udp(p) &&
	    (p->from_port == 68 || p->to_port == 67 || p->to_port == 68))
		return check_dhcp(r, nic, p);
	if (first && packet_is_icmp6(p, ICMP6_ROUTER_SOLICIT, ICMP6_NEIGHBOUR_ADVERT))
		return check_discovery(r, nic, p);
	if (is_foreign(nic, &p->from))
		return FORGED_IP;
	if (p->to_mac.bytes[0] & 1)
		return BROADCAST_MAC;
	return first || flow->first_passed ? ASK_THE_POLICY : FRAGMENT;
}

static int check_link(const struct policy_replay *r, const struct nic_spec *nic,
		      const struct packet *p, const struct replay_flow *flow)
{
	if (nic->has_mac && !same_mac(&p->from_mac, &nic->mac))
		return FORGED_MAC;
	if (p->tagged)
		return VLAN_TAG;
	if (p->ethertype == ETH_P_IPV6 && !r->policy.ipv6)
		return IPV6_OFF;
	if (p->ethertype == ETH_P_IP || p->ethertype == ETH_P_IPV6)
		return check_ip(r, nic, p, flow);
	return p->kind == PACKET_ARP ? check_arp(r, nic, p) : OTHER_ETHERTYPE;
}

static const struct entry *allowed_as(struct policy_replay *r, const char *rule)
{
	return replay_entry(r, (struct frame_decision){ ACTION_ALLOWED, rule }, NULL);
}

static const struct entry *entry_of(struct policy_replay *r, struct decision d)
{
	const char *label = d.rule ? d.rule->label : NULL;
	scoped_free char *counter =
		d.rule && !d.rule->line ? text_format("built-in %s", label) : text_copy(d.reason);

	return replay_entry(
		r,
		(struct frame_decision){ d.allow ? ACTION_ALLOWED : ACTION_BLOCKED, d.reason, label,
					 .built_in = !d.allow && d.rule && !d.rule->line },
		d.allow ? NULL : counter);
}

static struct decision decide(const struct policy_replay *r, const struct packet *p,
			      const struct ip *peer, uint16_t port, bool inbound)
{
	return replay_decide(
		r, &(struct target){ protocol_of_number(p->protocol, peer->family), *peer, port },
		inbound);
}

static const struct entry *by_inbound_rule(struct policy_replay *r, struct decision d)
{
	return d.allow ? entry_of(r, d) : allowed_as(r, "reply");
}

/* A flow that began before this bundle is unknown here, and only the counters can tell. */
static const struct entry *by_policy(struct policy_replay *r, const struct packet *p,
				     struct replay_flow *flow)
{
	const struct decision served = decide(r, p, &p->to, p->from_port, true);
	const struct decision own = decide(r, p, &p->to, p->to_port, false);
	const bool one_port = served.allow && served.rule->has_ports &&
			      served.rule->first_port == served.rule->last_port;
	const bool continued = json_is_object(json_object_get(r->input->manifest, "previous"));
	const enum reason misuse = packet_is_tcp(p) && !packet_opens(p) ? NO_FLOW : INBOUND_PORT;

	if (flow->first)
		flow->inbound = served.allow && !packet_opens(p) &&
				(one_port ? !replay_dropped(r, misuse) : continued && !own.allow);
	if (flow->inbound && served.allow && !packet_opens(p) &&
	    (!p->is_icmp || packet_is_echo(p, true)))
		return entry_of(r, served);
	return one_port ? r->refusals[misuse] : entry_of(r, own);
}

static const struct entry *refusal(struct policy_replay *r, const struct nic_spec *nic,
				   const struct packet *p, enum reason reason)
{
	if (reason != ARP_ANNOUNCE ||
	    !packet_is_icmp6(p, ICMP6_NEIGHBOUR_SOLICIT, ICMP6_NEIGHBOUR_SOLICIT))
		return r->refusals[reason];

	const struct ip about = packet_neighbour(p);

	return replay_entry(
		r,
		(struct frame_decision){ ACTION_BLOCKED, reason_name(reason),
					 .probes_other_address = is_foreign(nic, &about) &&
								 !ip_is_link_local(&about) },
		reason_name(reason));
}

const struct entry *replay_from_guest(struct policy_replay *r, const struct nic_spec *nic,
				      const struct packet *p, struct replay_flow *flow)
{
	const int outcome = check_link(r, nic, p, flow);
	const bool steady = p->has_ports && !packet_opens(p);

	flow->inbound &= !flow->first || outcome == ASK_THE_POLICY;
	if (outcome != ASK_THE_POLICY)
		return outcome == PASSES ? allowed_as(r, "link")
					 : refusal(r, nic, p, (enum reason)outcome);
	if (steady && flow->epoch == r->epoch)
		return flow->decided;
	flow->decided = by_policy(r, p, flow);
	flow->epoch = steady ? r->epoch : 0;
	return flow->decided;
}

/* What the rules dropped on its way to the guest is not in the capture. */
const struct entry *replay_to_guest(struct policy_replay *r, const struct packet *p,
				    struct replay_flow *flow)
{
	const bool asks = (p->kind == PACKET_ARP && p->arp_operation == 1) ||
			  packet_is_icmp6(p, ICMP6_NEIGHBOUR_SOLICIT, ICMP6_NEIGHBOUR_SOLICIT);
	const bool link = p->kind != PACKET_IP || packet_is_icmp6(p, 130, ICMP6_NEIGHBOUR_ADVERT) ||
			  (packet_is_udp(p) && p->from_port == 67 && p->to_port == 68);

	if (flow->first && p->has_ports && !link)
		flow->inbound =
			decide(r, p, &p->from, p->to_port, true).allow &&
			(flow->inbound || !decide(r, p, &p->from, p->from_port, false).allow);

	const bool calls = !link && flow->inbound;

	if (!link && p->has_ports && flow->epoch == r->epoch &&
	    !((const struct entry *)flow->decided)->count)
		return flow->decided;

	const struct decision d =
		calls ? decide(r, p, &p->from, p->to_port, true) : (struct decision){ 0 };
	uint64_t *heard =
		asks || d.allow ? map_add(&r->heard, &p->from, sizeof(p->from), NULL) : NULL;

	if (heard)
		*heard |= asks ? HEARD_ASKING : HEARD_CALLING;
	return link ? allowed_as(r, "link") : by_inbound_rule(r, d);
}

const struct entry *replay_observe(struct policy_replay *r, const struct nic_spec *nic,
				   const struct packet *p)
{
	static const struct entry plain = { { ACTION_OBSERVED } };
	const bool forged_mac =
		nic && nic->has_mac && p->has_macs && !same_mac(&p->from_mac, &nic->mac);
	const bool forges = nic && p->kind != PACKET_OTHER && !p->clipped &&
			    !ip_is_unspecified(&p->from) && is_foreign(nic, &p->from);

	if (!forged_mac && !forges)
		return &plain;
	return replay_entry(
		r,
		(struct frame_decision){ ACTION_OBSERVED,
					 reason_name(forged_mac              ? FORGED_MAC
						     : p->kind == PACKET_ARP ? FORGED_ARP
									     : FORGED_IP),
					 NULL, true, forged_mac },
		NULL);
}
