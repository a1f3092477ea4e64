#include "report/collect/link_watch.h"

#include <net/if_arp.h>

#include "core/bootp.h"
#include "core/json.h"
#include "core/ports.h"
#include "core/text.h"
#include "decode/dhcp.h"

#define GIVEN_MAX 16      /* of each thing that DHCP gives */
#define SUBNET_LEN_MIN 16 /* a forged answer in a capture file must not put all on the link */
#define NEAR_LEN_V4 24
#define NEAR_LEN_V6 64

static uint32_t number_of(const struct ip *ip)
{
	return (uint32_t)cursor_peek(cursor_of(ip->bytes, 4), 0, 4);
}

/* For some subnet that the sender could be in, all the host's bits are set. */
static bool is_subnet_broadcast(const struct packet *p)
{
	const uint32_t to = number_of(&p->to);
	const uint32_t host_bits = (to ^ (to + 1)) >> 1 & 0xffffff;

	if (p->has_macs ? !(p->to_mac.bytes[0] & 1) : host_bits < 0xff)
		return false;
	return host_bits >= 3 && (number_of(&p->from) | host_bits) == to;
}

bool link_is_called(const struct packet *p)
{
	static const struct ip ssdp = { IP_V4, { 239, 255, 255, 250 } };
	const uint32_t to = number_of(&p->to);

	if (p->to.family == IP_V6)
		return p->to.bytes[0] == 0xff && ((p->to.bytes[1] & 15) <= 2 || p->hops <= 1);
	if (to >> 28 == 14)
		return to >> 8 == 0xe00000 || p->hops <= 1 || ip_equal(&p->to, &ssdp);
	return to == UINT32_MAX || is_subnet_broadcast(p);
}

bool link_has_router(const struct link_facts *link, const struct policy *policy,
		     const struct ip *ip)
{
	return prefixes_contain(&policy->routers, ip) || prefixes_contain(&link->routers, ip) ||
	       (policy_has_gateway(policy) && ip_equal(&policy->gateway, ip));
}

/* 169.254.0.0/16 is left out: clouds route some of it. */
bool link_holds(const struct link_facts *link, const struct policy *policy, const struct ip *ip)
{
	const struct neighbour *neighbour = map_find(&link->neighbours, ip, sizeof(*ip));

	return (ip->family == IP_V6 && ip_is_link_local(ip)) || link_has_router(link, policy, ip) ||
	       prefixes_contain(&link->subnets, ip) || (neighbour && neighbour->is_near);
}

static void add_given(struct prefixes *list, struct prefix prefix)
{
	if (list->count < GIVEN_MAX && !prefixes_contain(list, &prefix.base))
		prefixes_add(list, prefix);
}

static void compare_lease(struct other_lease *other, const json_t *interface,
			  const struct ip *leased)
{
	struct other_lease found = { false, *leased };
	struct ip ip;

	if (json_get_flag(interface, "ip_from_dhcp"))
		return;
	json_each_item(json_object_get(interface, "ips"), i, text) {
		if (!ip_try(json_as_text(text), &ip) || ip.family != IP_V4)
			continue;
		if (ip_equal(&ip, leased))
			return;
		found.exists = true;
		found.configured = ip;
	}
	if (found.exists)
		*other = found;
}

static const json_t *interface_of(const json_t *manifest, uint32_t nic)
{
	return json_array_get(json_object_get(manifest, "interfaces"), nic);
}

static void take_domain(struct link_facts *link, struct cursor domain)
{
	struct shown name;

	/* Some servers count a terminator in. */
	domain.left = strnlen((const char *)domain.at, domain.left);
	shown_host(&name, domain);
	if (domain_is_valid(name.text))
		TEXT_PUT(link->domain, "%s", name.text);
}

/* Whether the packet is an answer that gives the guest an address. */
static bool read_answer(const struct link_facts *link, const json_t *interface,
			const struct packet *p, struct dhcp_answer *answer)
{
	if (!dhcp_parse_answer(p, answer))
		return false;

	struct mac own;
	const bool has_mac = mac_parse(json_get_text(interface, "mac"), &own, ERR_IGNORED) == 0;

	/* A bridge floods other guests' answers too. */
	if ((has_mac || link->has_client) &&
	    memcmp(&answer->client, has_mac ? &own : &link->client, sizeof(own)) != 0)
		return false;
	return !ip_is_unspecified(&answer->address);
}

static void take_answer(struct link_facts *link, const json_t *interface, uint32_t nic,
			const struct dhcp_answer *answer)
{
	if (answer->subnet_len >= SUBNET_LEN_MIN)
		add_given(&link->subnets, prefix_around(&answer->address, answer->subnet_len));
	if (!answer->acknowledges)
		return;
	link->lease = answer->address;
	if (answer->domain.left)
		take_domain(link, answer->domain);
	for (size_t i = 0; i < answer->routers.count; i++)
		add_given(&link->routers, prefix_single(&answer->routers.items[i]));
	for (size_t i = 0; i < answer->resolvers.count; i++)
		add_given(&link->resolvers, prefix_single(&answer->resolvers.items[i]));
	compare_lease(&link->other_leases[nic], interface, &answer->address);
}

/* In a capture file, a neighbour's broadcasts are taken for the guest's, and show nothing of it. */
static bool may_be_a_neighbours(const struct link_facts *link, const struct packet *p)
{
	if (link->has_client && p->has_macs)
		return memcmp(&p->from_mac, &link->client, sizeof(link->client)) != 0;
	return p->kind == PACKET_ARP || link_is_called(p);
}

static void watch_guest(struct link_facts *link, bool in_bundle, const struct packet *p,
			const struct frame_decision *decision)
{
	const bool has_source = !ip_is_unspecified(&p->from) && !ip_is_link_local(&p->from);

	if (packet_asks_dhcp(p) && !has_source) {
		struct cursor client = p->payload;

		cursor_take(&client, BOOTP_CLIENT_MAC_AT);
		cursor_copy(&client, &link->client, sizeof(link->client));
		link->has_client |= !client.bad;
		link->dhcp_requests++;
		link->dhcp_blocked |= decision_blocks(decision);
	}
	link->asked_dhcp6 |=
		packet_is_udp(p) && p->from.family == IP_V6 && p->to_port == PORT_DHCP6_SERVER;
	/* Any router's advertisement gives an IPv6 address, which is of no use if it is blocked. */
	if (in_bundle || !may_be_a_neighbours(link, p))
		link->used_address |= has_source && (p->from.family == IP_V4 ||
						     decision->action != ACTION_BLOCKED);
	if (!link->sent_unicast && p->kind == PACKET_IP && has_source)
		link->sent_unicast = !link_is_called(p);
}

static void add_neighbour(struct link_facts *link, const struct packet *p)
{
	const struct prefix near =
		prefix_around(&p->to, p->to.family == IP_V4 ? NEAR_LEN_V4 : NEAR_LEN_V6);
	struct neighbour *neighbour = map_add(&link->neighbours, &p->from, sizeof(p->from), NULL);

	if (neighbour)
		neighbour->is_near |= prefix_contains(&near, &p->from);
}

void link_watch(struct link_facts *link, const json_t *manifest, const struct captured *frame,
		const struct packet *p, const struct frame_decision *decision)
{
	struct dhcp_answer answer;

	if (p->kind == PACKET_OTHER || p->malformed)
		return;
	if (frame->side == SIDE_GUEST) {
		watch_guest(link, manifest, p, decision);
	} else if (p->kind == PACKET_ARP) {
		add_neighbour(link, p);
	} else if (packet_is_icmp6(p, ICMP6_NEIGHBOUR_SOLICIT, ICMP6_NEIGHBOUR_ADVERT)) {
		if (p->hops == UINT8_MAX)
			add_neighbour(link, p);
	} else if (p->from_port == PORT_DHCP_SERVER &&
		   read_answer(link, interface_of(manifest, frame->nic), p, &answer)) {
		link->leased |= answer.acknowledges;
		take_answer(link, interface_of(manifest, frame->nic), frame->nic, &answer);
	}
}

void link_watch_earlier(struct link_facts *link, const json_t *manifest, uint32_t nic,
			const struct packet *p)
{
	const json_t *interface = interface_of(manifest, nic);
	struct dhcp_answer answer;

	if (p->from_port != PORT_DHCP_SERVER || !read_answer(link, interface, p, &answer) ||
	    !answer.acknowledges)
		return;
	link->other_leases[nic].exists = false;
	take_answer(link, interface, nic, &answer);
}

bool link_uses_other_lease(const struct link_facts *link, uint32_t nic, const struct packet *p)
{
	const struct other_lease *other = &link->other_leases[nic];
	const bool probes = p->kind == PACKET_ARP && ip_is_unspecified(&p->from);

	return other->exists && p->kind != PACKET_OTHER &&
	       ip_equal(probes ? &p->to : &p->from, &other->leased);
}
