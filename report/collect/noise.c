#include "report/collect/noise.h"

#include <linux/if_ether.h>

#include "core/mem.h"
#include "core/ports.h"
#include "decode/dhcp.h"

#define SNAP_CISCO UINT64_C(0xaaaa0300000c)

enum {
	RARP_SIZE_MAX = 46, /* with padding */
	LLC_STP = 0x424203,

	FIRST_UNPRIVILEGED = 1024,
};

static const struct {
	uint16_t port;
	const char *name;
} calls_to_the_link[] = {
	{ 137, "NetBIOS" },       { 138, "NetBIOS" }, { 547, "DHCPv6" },       { 1900, "SSDP" },
	{ 3702, "WS-Discovery" }, { 5353, "mDNS" },   { PORT_LLMNR, "LLMNR" },
};

/* What a system uses before it has been given an address. */
static bool is_self_assigned(const struct ip *ip)
{
	return ip_is_unspecified(ip) || ip_is_link_local(ip);
}

static const char *noise_of_link(const struct packet *p, const struct frame_decision *j)
{
	if (p->ethertype == ETH_P_LLDP)
		return "LLDP";
	/* QEMU sends these in the guest's name after a restore or a migration. */
	if (p->ethertype == ETH_P_RARP && p->network.left <= RARP_SIZE_MAX)
		return "RARP announcement";
	/* Switches and modems speak the rest. A contained guest has no reason to. */
	if (j->action == ACTION_BLOCKED)
		return NULL;
	if (p->carried == ETH_P_SLOW || p->carried == ETH_P_PAE || p->carried == ETH_P_PPP_DISC)
		return "link control";
	if (!p->carried && (cursor_peek(p->network, 0, 3) == LLC_STP ||
			    cursor_peek(p->network, 0, 6) == SNAP_CISCO))
		return "link control";
	return NULL;
}

static const char *noise_of_arp(const struct packet *p, const struct frame_decision *j)
{
	if (is_self_assigned(&p->from) &&
	    (ip_is_unspecified(&p->from) ? !j->forged : ip_equal(&p->from, &p->to)))
		return "address probe";
	if (ip_is_unspecified(&p->from) && ip_is_link_local(&p->to))
		return "address probe";
	if (j->forged)
		return NULL;
	if (ip_equal(&p->from, &p->to))
		return "ARP announcement";
	return decision_blocks(j) ? NULL : "ARP";
}

static const char *noise_of_icmp6(const struct noise_question *q)
{
	const struct packet *p = q->packet;

	if (packet_is_listener_report(p) && link_is_called(p))
		return "multicast membership";
	if (p->icmp_type == ICMP6_ROUTER_SOLICIT && link_is_called(p))
		return "router solicitation";
	if (p->icmp_type == ICMP6_NEIGHBOUR_SOLICIT && ip_is_unspecified(&p->from))
		return "address probe";
	if (p->icmp_type == ICMP6_NEIGHBOUR_ADVERT && link_is_called(p)) {
		const struct ip about = packet_neighbour(p);

		return ip_equal(&about, &p->from) && !q->decision->forged ? "neighbour discovery"
									  : NULL;
	}
	if (decision_blocks(q->decision) ||
	    (p->icmp_type == ICMP6_ROUTER_ADVERT && q->from_guest && !q->side_is_guessed))
		return NULL;
	return p->icmp_type == ICMP6_LISTENER_QUERY ||
			       packet_is_icmp6(p, ICMP6_ROUTER_ADVERT, ICMP6_NEIGHBOUR_ADVERT)
		       ? "neighbour discovery"
		       : NULL;
}

/* The rules forget their flows when a run is started anew, and the guest goes on answering. */
static bool answers_cut_connection(const struct noise_question *q)
{
	const struct packet *p = q->packet;
	const struct target caller = { PROTOCOL_TCP, p->to, p->from_port };

	return packet_is_tcp(p) && !(p->tcp_flags & TCP_FLAG_SYN) &&
	       p->to_port >= FIRST_UNPRIVILEGED && policy_decide(q->policy, &caller, true).allow;
}

static const char *noise_if_blocked(const struct noise_question *q)
{
	if (!q->from_guest || !decision_blocks(q->decision) || q->decision->forged)
		return NULL;
	if (packet_is_echo(q->packet, false) && link_has_router(q->link, q->policy, &q->packet->to))
		return "ping of its router";
	return answers_cut_connection(q) ? "rest of a cut inbound connection" : NULL;
}

static bool is_dhcp(const struct noise_question *q)
{
	const struct packet *p = q->packet;

	if (packet_asks_dhcp(p))
		return link_is_called(p) || !decision_blocks(q->decision) ||
		       link_has_router(q->link, q->policy, &p->to);
	return packet_is_udp(p) && p->from_port == PORT_DHCP_SERVER &&
	       p->to_port == PORT_DHCP_CLIENT && !q->from_guest;
}

/* systemd-resolved asks a neighbour for its name over TCP, with a hop limit of one. */
static bool asks_neighbours_name(const struct noise_question *q)
{
	const struct packet *p = q->packet;

	return q->from_guest && packet_is_tcp(p) && p->to_port == PORT_LLMNR && p->hops == 1 &&
	       link_holds(q->link, q->policy, &p->to);
}

static const char *noise_of_ip(const struct noise_question *q)
{
	const struct packet *p = q->packet;
	const char *blocked = noise_if_blocked(q);

	if (q->decision->forged && !is_self_assigned(&p->from))
		return NULL;
	if (blocked)
		return blocked;
	if (q->refuses_late_reply)
		return "refusal of a late reply";
	if (asks_neighbours_name(q))
		return "LLMNR";
	if (p->is_icmp && p->from.family == IP_V6)
		return noise_of_icmp6(q);
	if (p->protocol != IPPROTO_UDP)
		return p->protocol == IPPROTO_IGMP && link_is_called(p) ? "multicast membership"
									: NULL;
	if (is_dhcp(q))
		return "DHCP";
	for (size_t i = 0; packet_is_udp(p) && i < ARRAY_LEN(calls_to_the_link); i++) {
		if (p->to_port == calls_to_the_link[i].port && link_is_called(p))
			return calls_to_the_link[i].name;
	}
	return NULL;
}

static bool stayed_on_link(const struct noise_question *q)
{
	if (q->decision->action == ACTION_BLOCKED || (!q->from_guest && !q->side_is_guessed))
		return true;
	return link_is_called(q->packet) || link_holds(q->link, q->policy, &q->packet->to);
}

struct noise noise_of(const struct noise_question *q)
{
	const struct packet *p = q->packet;
	const struct frame_decision *j = q->decision;
	const bool wrapped = p->tagged || p->carried != p->ethertype;

	if (j->forged_mac || j->probes_other_address || p->malformed ||
	    (wrapped && j->action == ACTION_BLOCKED))
		return (struct noise){ 0 };
	if (p->kind != PACKET_IP)
		return (struct noise){ p->kind == PACKET_ARP ? noise_of_arp(p, j)
							     : noise_of_link(p, j) };

	const char *kind = noise_of_ip(q);

	if (!kind || stayed_on_link(q))
		return (struct noise){ kind };
	/* The rules pass only a true request to the policy's own DHCP server. */
	return (struct noise){ .excused = q->refuses_late_reply ||
					  (packet_asks_dhcp(p) && j->action == ACTION_ALLOWED) };
}
