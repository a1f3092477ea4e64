/*
 * This follows the compiled rules test by test and in their order, since the first test that fails
 * names the counter: the link's checks of compile.c and compile_link.c, and then the policy as in
 * compile_flows.c. Change them together. The tests send one battery of frames through both.
 */
#include "firewall/replay/replay_frame.h"

#include <linux/if_ether.h>
#include <net/if_arp.h>

#include "core/bootp.h"
#include "core/mem.h"
#include "core/ports.h"
#include "core/text.h"

enum {
	ARP_SIZE_MAX = 46,       /* with padding; more would be room for data */
	DISCOVERY_SIZE_MAX = 48, /* likewise */
	DISCOVERY_HOPS = 255,    /* which shows that no router has passed it on */
	TCP_HEADER_SIZE = 20,
	OTHER_HEADER_SIZE = 8,
	TCP_OVERLAP_MAX = 16, /* a fragment at this offset or less could rewrite the TCP header */
};

/* Where the link's checks leave a frame. */
struct check {
	enum {
		CHECK_PASSED,
		CHECK_REFUSED,
		CHECK_UNDECIDED
	} result;
	enum reason reason; /* for CHECK_REFUSED */
};

static const struct check passed = { CHECK_PASSED };
static const struct check undecided = { CHECK_UNDECIDED };

static struct check refused(enum reason reason)
{
	return (struct check){ CHECK_REFUSED, reason };
}

static struct check passed_if(bool allowed, enum reason otherwise)
{
	return allowed ? passed : refused(otherwise);
}

static bool is_foreign_mac(const struct nic_spec *nic, const struct mac *mac)
{
	return nic->has_mac && memcmp(mac, &nic->mac, sizeof(*mac)) != 0;
}

static const struct held_addresses *held_by(const struct policy_replay *r,
					    const struct nic_spec *nic)
{
	return &r->held[nic - r->nics];
}

static bool awaits_address(const struct policy_replay *r, const struct nic_spec *nic,
			   enum ip_family family)
{
	return nic_spec_learns_address(nic, family) && !held_by(r, nic)->count;
}

static bool is_own(const struct policy_replay *r, const struct nic_spec *nic, const struct ip *ip)
{
	const struct ip link_local = ip_link_local_of(&nic->mac);

	if (nic_spec_learns_address(nic, ip->family))
		return held_contains(held_by(r, nic), ip);
	if (ip_list_has(&nic->ips, ip))
		return true;
	return nic->has_mac && nic_spec_has_address(nic, IP_V6) && ip_equal(ip, &link_local);
}

static bool is_foreign(const struct policy_replay *r, const struct nic_spec *nic,
		       const struct ip *ip)
{
	return nic_spec_has_address(nic, ip->family) && !awaits_address(r, nic, ip->family) &&
	       !is_own(r, nic, ip);
}

static bool is_infrastructure(const struct policy *policy, const struct ip *ip)
{
	return prefixes_contain(&policy->routers, ip) || prefixes_contain(&policy->resolvers, ip) ||
	       prefixes_contain(&policy->dhcp_servers, ip);
}

/* A guest whose address is not known may claim any but those that the policy relies on. */
static bool may_claim(const struct policy_replay *r, const struct nic_spec *nic,
		      const struct ip *ip)
{
	return nic_spec_has_address(nic, ip->family) ? is_own(r, nic, ip)
						     : !is_infrastructure(&r->policy, ip);
}

static bool has_heard(const struct policy_replay *r, const struct ip *ip, enum heard how)
{
	const uint64_t *heard = map_find(&r->heard, ip, sizeof(*ip));

	return heard && *heard & how;
}

static bool may_ask_for(const struct policy_replay *r, const struct ip *ip)
{
	return is_infrastructure(&r->policy, ip) || has_heard(r, ip, HEARD_CALLING) ||
	       policy_has_pinhole(&r->policy, ip);
}

static bool is_to_group_mac(const struct packet *p)
{
	return p->to_mac.bytes[0] & 1;
}

static bool is_to_link_group(const struct packet *p)
{
	return p->to.bytes[0] == 0xff && p->to.bytes[1] == 0x02;
}

static struct check check_arp(const struct policy_replay *r, const struct nic_spec *nic,
			      const struct packet *p)
{
	const bool request = p->arp_operation == ARPOP_REQUEST;
	const bool reply = p->arp_operation == ARPOP_REPLY;

	if (p->malformed || p->network.left > ARP_SIZE_MAX || (!request && !reply) ||
	    is_foreign_mac(nic, &p->arp_mac))
		return refused(FORGED_ARP);
	if (awaits_address(r, nic, IP_V4))
		return refused(NO_ADDRESS);
	/* A probe for its own address has no sender yet. */
	if (request && ip_is_unspecified(&p->from) && is_own(r, nic, &p->to))
		return refused(ARP_ANNOUNCE);
	if (!may_claim(r, nic, &p->from))
		return refused(FORGED_ARP);
	if (reply && has_heard(r, &p->to, HEARD_ASKING))
		return passed;
	if (is_own(r, nic, &p->to))
		return refused(ARP_ANNOUNCE);
	return passed_if(request && may_ask_for(r, &p->to), ARP_FOR_OTHERS);
}

static struct check check_discovery(const struct policy_replay *r, const struct nic_spec *nic,
				    const struct packet *p)
{
	const bool solicits = p->icmp_type == ICMP6_NEIGHBOUR_SOLICIT;
	const bool has_sender = !ip_is_unspecified(&p->from);
	const struct ip about = packet_neighbour(p);

	if (p->hops != DISCOVERY_HOPS || p->transport.left > DISCOVERY_SIZE_MAX)
		return refused(MALFORMED);
	if (p->is_fragment)
		return refused(FRAGMENT);
	/* Duplicate address detection. */
	if (solicits && !has_sender)
		return refused(ARP_ANNOUNCE);
	if (has_sender && !may_claim(r, nic, &p->from))
		return refused(FORGED_IP);
	if (p->icmp_type == ICMP6_ROUTER_SOLICIT)
		return passed_if(is_to_link_group(p), LINK_TRAFFIC);
	if (solicits && (is_to_link_group(p) || prefixes_contain(&r->policy.routers, &p->to)))
		return passed_if(may_ask_for(r, &about), ARP_FOR_OTHERS);
	if (!solicits && !may_claim(r, nic, &about))
		return refused(FORGED_ARP);
	return passed_if(has_heard(r, &p->to, HEARD_ASKING),
			 is_to_group_mac(p) ? ARP_ANNOUNCE : ARP_FOR_OTHERS);
}

static bool is_own_dhcp_request(const struct nic_spec *nic, const struct packet *p)
{
	const uint64_t own_mac = cursor_peek(cursor_of(&nic->mac, ETH_ALEN), 0, ETH_ALEN);

	return p->from_port == PORT_DHCP_CLIENT && p->to_port == PORT_DHCP_SERVER &&
	       !p->is_fragment && cursor_peek(p->payload, 0, 1) == BOOTP_REQUEST &&
	       cursor_peek(p->payload, BOOTP_COOKIE_AT, sizeof(uint32_t)) == BOOTP_COOKIE &&
	       (!nic->has_mac || cursor_peek(p->payload, BOOTP_CLIENT_MAC_AT, ETH_ALEN) == own_mac);
}

static struct check check_dhcp(const struct policy_replay *r, const struct nic_spec *nic,
			       const struct packet *p)
{
	static const struct ip everyone = { IP_V4, { 255, 255, 255, 255 } };
	const struct prefixes *servers = &r->policy.dhcp_servers;

	if (!servers->count || !is_own_dhcp_request(nic, p))
		return refused(DHCP_PORT);
	if (!ip_is_unspecified(&p->from) && is_foreign(r, nic, &p->from))
		return refused(FORGED_IP);
	return passed_if(ip_equal(&p->to, &everyone) || prefixes_contain(servers, &p->to),
			 DHCP_PORT);
}

static bool is_extension_header(uint8_t protocol)
{
	return protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING ||
	       protocol == IPPROTO_DSTOPTS || protocol == IPPROTO_FRAGMENT;
}

static struct check check_headers(const struct packet *p)
{
	const bool v6 = p->from.family == IP_V6;
	const bool tcp = p->protocol == IPPROTO_TCP;

	/* The kernel does not look at the length that TCP states for its header. */
	if (p->kind != PACKET_IP || (p->malformed && !p->has_ports))
		return refused(MALFORMED);
	/* A multicast listener report is the one packet that needs an option. */
	if (v6 && p->has_options && !p->has_route && !p->is_fragment &&
	    packet_is_listener_report(p) && p->hops == 1 && is_to_link_group(p))
		return passed_if(ip_is_unspecified(&p->from) || ip_is_link_local(&p->from),
				 FORGED_IP);
	if (v6 && p->is_fragment && is_extension_header(p->fragment_protocol))
		return refused(FRAGMENT);
	if (p->has_options)
		return refused(SOURCE_ROUTE);
	if (p->fragment_offset)
		return tcp && p->fragment_offset <= TCP_OVERLAP_MAX ? refused(FRAGMENT) : undecided;
	if (p->transport.left + p->missing < (tcp ? TCP_HEADER_SIZE : OTHER_HEADER_SIZE))
		return refused(p->is_fragment ? FRAGMENT : MALFORMED);
	return undecided;
}

/* Whether it poses as a router or a DHCP server, and what it may say as their client. */
static struct check check_link_protocols(const struct policy_replay *r, const struct nic_spec *nic,
					 const struct packet *p)
{
	const bool v4 = p->from.family == IP_V4;

	if (p->is_icmp && (p->icmp_type == (v4 ? ICMP4_ROUTER_ADVERT : ICMP6_ROUTER_ADVERT) ||
			   p->icmp_type == (v4 ? ICMP4_REDIRECT : ICMP6_REDIRECT)))
		return refused(ROUTER_ADVERT);
	if (packet_is_udp(p) && p->from_port == (v4 ? PORT_DHCP_SERVER : PORT_DHCP6_SERVER))
		return refused(DHCP_OFFER);
	if (v4 && packet_is_udp(p) &&
	    (p->from_port == PORT_DHCP_CLIENT || p->to_port == PORT_DHCP_SERVER ||
	     p->to_port == PORT_DHCP_CLIENT))
		return check_dhcp(r, nic, p);
	if (packet_is_icmp6(p, ICMP6_ROUTER_SOLICIT, ICMP6_NEIGHBOUR_ADVERT))
		return check_discovery(r, nic, p);
	return undecided;
}

static struct check check_ip(const struct policy_replay *r, const struct nic_spec *nic,
			     const struct packet *p, const struct replay_flow *flow)
{
	struct check check = check_headers(p);

	if (check.result == CHECK_UNDECIDED && !flow->later_fragment)
		check = check_link_protocols(r, nic, p);
	if (check.result != CHECK_UNDECIDED)
		return check;
	if (awaits_address(r, nic, p->from.family))
		return refused(NO_ADDRESS);
	if (is_foreign(r, nic, &p->from))
		return refused(FORGED_IP);
	if (is_to_group_mac(p))
		return refused(BROADCAST_MAC);
	return flow->later_fragment && !flow->first_passed ? refused(FRAGMENT) : undecided;
}

static struct check check_link(const struct policy_replay *r, const struct nic_spec *nic,
			       const struct packet *p, const struct replay_flow *flow)
{
	if (is_foreign_mac(nic, &p->from_mac))
		return refused(FORGED_MAC);
	if (p->tagged)
		return refused(VLAN_TAG);
	if (p->ethertype == ETH_P_IPV6 && !r->policy.ipv6)
		return refused(IPV6_OFF);
	if (p->ethertype == ETH_P_IP || p->ethertype == ETH_P_IPV6)
		return check_ip(r, nic, p, flow);
	return p->ethertype == ETH_P_ARP ? check_arp(r, nic, p) : refused(OTHER_ETHERTYPE);
}

static const struct entry *allowed_as(struct policy_replay *r, const char *rule)
{
	return replay_entry(r, (struct frame_decision){ ACTION_ALLOWED, rule }, NULL);
}

/* Where packets are caught, the rules count a built-in denial as the mode's. */
static char *counter_of(const struct policy *policy, struct decision d)
{
	if (!d.rule || d.rule->line)
		return text_copy(d.reason);
	if (policy_is_transparent(policy) && d.rule->prefix.base.family == IP_V4)
		return text_format("mode = %s", policy_mode_name(policy->mode));
	return text_format("built-in %s", d.rule->label);
}

static const struct entry *entry_of(struct policy_replay *r, struct decision d)
{
	const char *label = d.rule ? d.rule->label : NULL;
	const bool built_in = d.rule && !d.rule->line;
	/* The only built-in rules that allow are those for the gateway's own ports. */
	const bool simulated = r->policy.mode == MODE_SIMULATED && (d.caught || built_in);

	if (d.allow)
		return replay_entry(r,
				    (struct frame_decision){ ACTION_ALLOWED, d.reason, label,
							     .caught = d.caught,
							     .simulated = simulated },
				    NULL);
	scoped_free char *counter = counter_of(&r->policy, d);

	return replay_entry(
		r, (struct frame_decision){ ACTION_BLOCKED, d.reason, label, .built_in = built_in },
		counter);
}

static struct decision decide(const struct policy_replay *r, const struct packet *p,
			      const struct ip *peer, uint16_t port, bool inbound)
{
	const struct target target = { protocol_of_number(p->protocol, peer->family), *peer, port };

	return policy_decide(&r->policy, &target, inbound);
}

/* A frame from the guest is either its own, or an answer from a port that it serves. */
static const struct entry *by_policy(struct policy_replay *r, const struct packet *p,
				     struct replay_flow *flow)
{
	const struct decision served = decide(r, p, &p->to, p->from_port, true);
	const struct decision own = decide(r, p, &p->to, p->to_port, false);
	const bool may_answer = served.allow && !packet_opens(p);
	/* The rules let nothing but answers leave from a port that is served by itself. */
	const bool answers_only = served.allow && served.rule->has_ports &&
				  served.rule->first_port == served.rule->last_port;
	const enum reason misuse = packet_is_tcp(p) && !packet_opens(p) ? NO_FLOW : INBOUND_PORT;
	const bool continued = manifest_follows_rollover(r->input->manifest);

	/* A flow may have begun before this bundle, and then only the counters can tell. */
	if (flow->first && answers_only)
		flow->inbound = may_answer && !replay_dropped(r, misuse);
	else if (flow->first)
		flow->inbound = may_answer && continued && !own.allow;
	if (flow->inbound && may_answer && (!p->is_icmp || packet_is_echo(p, true)))
		return entry_of(r, served);
	return answers_only ? r->refusals[misuse] : entry_of(r, own);
}

static bool is_solicitation(const struct packet *p)
{
	return packet_is_icmp6(p, ICMP6_NEIGHBOUR_SOLICIT, ICMP6_NEIGHBOUR_SOLICIT);
}

/* The kernel counts all address probes alike, but one for another's address is not routine. */
static const struct entry *refusal(struct policy_replay *r, const struct nic_spec *nic,
				   const struct packet *p, enum reason reason)
{
	if (reason != ARP_ANNOUNCE || !is_solicitation(p))
		return r->refusals[reason];
	const struct ip about = packet_neighbour(p);
	struct frame_decision decision = { ACTION_BLOCKED, reason_name(reason) };

	decision.probes_other_address = is_foreign(r, nic, &about) && !ip_is_link_local(&about);
	return replay_entry(r, decision, reason_name(reason));
}

const struct entry *replay_from_guest(struct policy_replay *r, const struct nic_spec *nic,
				      const struct packet *p, struct replay_flow *flow)
{
	const struct check check = check_link(r, nic, p, flow);
	/* Past its opening, a flow's frames fare alike for as long as the policy stays. */
	const bool steady = p->has_ports && !packet_opens(p);

	if (flow->first && check.result != CHECK_UNDECIDED)
		flow->inbound = false;
	if (check.result == CHECK_PASSED)
		return allowed_as(r, "link");
	if (check.result == CHECK_REFUSED)
		return refusal(r, nic, p, check.reason);
	if (!steady || flow->epoch != r->epoch)
		flow->decided = by_policy(r, p, flow);
	flow->epoch = steady ? r->epoch : 0;
	return flow->decided->decision.caught && p->is_fragment ? r->refusals[FRAGMENT]
								: flow->decided;
}

/* The guest may answer a neighbour that asked for it, and ask for one that called it. */
static void note_heard(struct policy_replay *r, const struct ip *neighbour, enum heard how)
{
	uint64_t *heard = map_add(&r->heard, neighbour, sizeof(*neighbour), NULL);

	if (heard)
		*heard |= how;
}

/* What the rules dropped on its way to the guest is not in the capture, so all of this passed. */
const struct entry *replay_to_guest(struct policy_replay *r, const struct packet *p,
				    struct replay_flow *flow)
{
	if ((p->kind == PACKET_ARP && p->arp_operation == ARPOP_REQUEST) || is_solicitation(p))
		note_heard(r, &p->from, HEARD_ASKING);
	if (p->kind != PACKET_IP ||
	    packet_is_icmp6(p, ICMP6_LISTENER_QUERY, ICMP6_NEIGHBOUR_ADVERT) ||
	    (packet_is_udp(p) && p->from_port == PORT_DHCP_SERVER &&
	     p->to_port == PORT_DHCP_CLIENT))
		return allowed_as(r, "link");
	if (flow->first && p->has_ports)
		flow->inbound =
			decide(r, p, &p->from, p->to_port, true).allow &&
			(flow->inbound || !decide(r, p, &p->from, p->from_port, false).allow);
	if (p->has_ports && flow->epoch == r->epoch &&
	    flow->decided->decision.action == ACTION_ALLOWED)
		return flow->decided;
	const struct decision called =
		flow->inbound ? decide(r, p, &p->from, p->to_port, true) : (struct decision){ 0 };

	if (!called.allow)
		return allowed_as(r, "reply");
	note_heard(r, &p->from, HEARD_CALLING);
	return entry_of(r, called);
}

const struct entry *replay_observe(struct policy_replay *r, const struct nic_spec *nic,
				   const struct packet *p)
{
	static const struct entry plain = { { ACTION_OBSERVED } };
	struct frame_decision forgery = { ACTION_OBSERVED, reason_name(FORGED_MAC),
					  .forged = true };

	forgery.forged_mac = nic && p->has_macs && is_foreign_mac(nic, &p->from_mac);
	if (forgery.forged_mac)
		return replay_entry(r, forgery, NULL);
	if (!nic || p->kind == PACKET_OTHER || p->clipped || ip_is_unspecified(&p->from) ||
	    !is_foreign(r, nic, &p->from))
		return &plain;
	forgery.rule = reason_name(p->kind == PACKET_ARP ? FORGED_ARP : FORGED_IP);
	return replay_entry(r, forgery, NULL);
}
