#include "agent/doctor/libvirt_network.h"

#include <strings.h>

#include "agent/hypervisor/libvirt_files.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/xml.h"

static bool is_within(const json_t *range, const struct ip *ip)
{
	struct ip start;
	struct ip end;

	return ip_try(xml_attribute(range, "start"), &start) &&
	       ip_try(xml_attribute(range, "end"), &end) &&
	       memcmp(start.bytes, ip->bytes, sizeof(ip->bytes)) <= 0 &&
	       memcmp(ip->bytes, end.bytes, sizeof(ip->bytes)) <= 0;
}

/* Whether a <range> or <host> could be for this NIC. If none is, its address must be static. */
static bool may_lease(const json_t *entry, const struct nic_spec *nic)
{
	struct ip reserved;

	if (xml_is(entry, "host") && nic->has_mac &&
	    strcasecmp(xml_attribute(entry, "mac"), mac_format(&nic->mac, ':').text) == 0)
		return true;
	if (xml_is(entry, "range") && !ip_list_has_family(&nic->ips, IP_V4))
		return true;
	for (size_t i = 0; i < nic->ips.count; i++) {
		const struct ip *ip = &nic->ips.items[i];

		if (ip->family == IP_V4 && is_within(entry, ip))
			return true;
		if (ip_try(xml_attribute(entry, "ip"), &reserved) && ip_equal(&reserved, ip))
			return true;
	}
	return false;
}

static void add_offer(struct guest_claims *claims, const json_t *network, const struct ip *server)
{
	const bool plain = !libvirt_network_has_dhcp_options(network);
	struct lease_offer offer = {
		.server = *server,
		.as_router = plain && libvirt_network_is_router(network),
		.as_resolver = plain && libvirt_network_is_resolver(network),
	};

	for (size_t i = 0; i < claims->offer_count; i++) {
		if (ip_equal(&claims->offers[i].server, server))
			return;
	}
	TEXT_PUT(offer.network, "%s", xml_text(network, "name"));
	if (claims->offer_count < ARRAY_LEN(claims->offers))
		claims->offers[claims->offer_count++] = offer;
}

/* Returns whether the network is addressed by libvirt. Another may have any DHCP server. */
static bool add_offers(struct guest_claims *claims, const json_t *network,
		       const struct nic_spec *nic)
{
	bool addressed = false;
	struct ip server;

	json_each_item(xml_children(network), i, child) {
		if (!xml_is(child, "ip") || !ip_try(xml_attribute(child, "address"), &server) ||
		    server.family != IP_V4)
			continue;
		addressed = true;
		json_each_item(xml_children(xml_child(child, "dhcp")), k, entry) {
			if (may_lease(entry, nic))
				add_offer(claims, network, &server);
		}
	}
	return addressed;
}

int libvirt_network_claims(struct guest_claims *claims, const char *folder, const json_t *domain,
			   const struct spec *spec, struct err *e)
{
	bool all_known = true;
	size_t count = 0;

	/* Under a policy every interface has a tap, so they are the spec's NICs, in their order. */
	json_each_item(xml_children(xml_child(domain, "devices")), i, device) {
		const json_t *source = xml_child(device, "source");
		scoped_json json_t *network = NULL;

		if (!xml_is(device, "interface") || count == spec->nic_count)
			continue;
		if (libvirt_find_network(folder, source, &network, e) < 0)
			return -1;
		if (!add_offers(claims, network, &spec->nics[count++]))
			all_known = false;
	}
	claims->has_no_server = all_known && !claims->offer_count;
	return 0;
}
