#include <errno.h>
#include <strings.h>

#include "agent/host/libvirt_domain.h"
#include "agent/hypervisor/libvirt.h"
#include "agent/hypervisor/libvirt_files.h"
#include "agent/hypervisor/libvirt_host.h"
#include "agent/init/survey.h"
#include "agent/init/survey_host.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "core/xml.h"

/* With no mask libvirt goes by the address's class, and every class holds this much. */
#define NARROWEST_CLASS 24

static uint8_t prefix_len_of(const json_t *ip)
{
	uint64_t len = 0;
	struct ip mask;

	if (units_number(xml_attribute(ip, "prefix"), 1, 32, &len, ERR_IGNORED) == 0)
		return (uint8_t)len;
	if (!ip_try(xml_attribute(ip, "netmask"), &mask))
		return NARROWEST_CLASS;
	for (size_t i = 0; i < ip_size(IP_V4); i++)
		len += (uint64_t)__builtin_popcount(mask.bytes[i]);
	return (uint8_t)len;
}

/* Takes a <range> or a <host>. Returns whether it would give this NIC a lease. */
static bool add_dhcp_entry(struct surveyed_nic *nic, const json_t *entry)
{
	const bool is_range = xml_is(entry, "range");
	struct ip_range range;

	if (!ip_try(xml_attribute(entry, is_range ? "start" : "ip"), &range.first) ||
	    !ip_try(xml_attribute(entry, is_range ? "end" : "ip"), &range.last))
		return false;
	if (is_range || !nic->has_mac ||
	    strcasecmp(xml_attribute(entry, "mac"), mac_format(&nic->mac, ':').text) != 0) {
		APPEND(nic->taken, nic->taken_count, range);
		return is_range;
	}
	return ip_list_has_family(&nic->ips, IP_V4) ||
	       survey_add_address(nic, xml_attribute(entry, "ip"));
}

/* Of several IPv4 addresses, only one can have a DHCP server. NULL if there is none. */
static const json_t *main_address_of(const json_t *network)
{
	const json_t *first = NULL;
	struct found_ip unused;

	json_each_item(xml_children(network), i, child) {
		if (!xml_is(child, "ip") || !survey_state(&unused, xml_attribute(child, "address")))
			continue;
		if (xml_child(child, "dhcp"))
			return child;
		if (!first)
			first = child;
	}
	return first;
}

static void read_network(struct surveyed_nic *nic, const json_t *network, const json_t *address)
{
	nic->is_served_by_libvirt = true;
	survey_state(&nic->host, xml_attribute(address, "address"));
	nic->subnet = prefix_around(&nic->host.ip, prefix_len_of(address));
	json_each_item(xml_children(xml_child(address, "dhcp")), i, entry) {
		if (add_dhcp_entry(nic, entry))
			nic->dhcp = nic->host;
	}
	struct found_ip offered = nic->host;

	if (libvirt_network_has_dhcp_options(network)) {
		offered.certainty = CERTAINTY_GUESSED;
		offered.reason = "the host, unless the network's dnsmasq options name another";
	}
	if (libvirt_network_is_router(network))
		nic->router = offered;
	if (libvirt_network_is_resolver(network))
		nic->resolvers[0] = offered;
}

/* A network that forwards with no bridge hands out macvtaps or PCI devices. */
static bool is_direct(const json_t *device, const json_t *network)
{
	const json_t *forward = xml_child(network, "forward");

	return text_equal(xml_attribute(device, "type"), "direct") ||
	       (forward && !xml_child(network, "bridge") && !xml_child(network, "ip"));
}

static int add_nic(struct survey *survey, const char *folder, const json_t *device, struct err *e)
{
	const json_t *source = xml_child(device, "source");
	scoped_free char *title = libvirt_nic_title(device);
	/* libvirt names the tap at each start, so the section knows a NIC by its MAC. */
	scoped_free char *link = text_format("nic%zu", survey->nic_count);
	struct surveyed_nic *nic = survey_add_nic(survey, link, libvirt_nic_mac(device), e);
	scoped_json json_t *network = NULL;
	scoped_names struct names own = { 0 };

	if (!nic || libvirt_find_network(folder, source, &network, e) < 0)
		return -1;
	if (!libvirt_nic_has_tap(device) || is_direct(device, network))
		return err_usage(
			e,
			"%s has no tap of its own, so it cannot be contained; put it on a bridge",
			title);
	if (!network && *xml_attribute(source, "network"))
		return err_usage(e, "%s is on the network '%s', which libvirt does not have", title,
				 xml_attribute(source, "network"));
	libvirt_nic_addresses(device, &own);
	for (size_t i = 0; i < own.count; i++)
		survey_add_address(nic, own.items[i]);

	const json_t *address = main_address_of(network);
	const char *bridge = network ? xml_attribute(xml_child(network, "bridge"), "name")
				     : xml_attribute(source, "bridge");

	if (address) {
		TEXT_PUT(nic->network, "libvirt's network '%s'", xml_text(network, "name"));
		read_network(nic, network, address);
		return 0;
	}
	if (!*bridge || xml_child(device, "vlan") || xml_child(network, "vlan")) {
		TEXT_PUT(nic->network, "the link of its NIC %s", libvirt_nic_mac(device));
		return 0;
	}
	TEXT_PUT(nic->network, "the bridge %s", bridge);
	return survey_host_bridge(nic, bridge, e);
}

static void check_console(struct survey *survey, const json_t *serial)
{
	if (!serial)
		names_add(&survey->warnings, "it has no serial port, so no console is recorded");
	else if (text_equal(xml_attribute(serial, "type"), "pty") && !xml_child(serial, "log"))
		names_add(&survey->warnings,
			  "its console is a pty, whose first bytes are missed, so its bundles will "
			  "have gaps; add <log file='/var/log/libvirt/qemu/NAME.console'/> to its "
			  "<serial> with 'virsh edit'");
}

int survey_libvirt(struct survey *survey, const struct config *config, struct err *e)
{
	scoped_free char *folder = libvirt_folder(config);
	scoped_free char *defined = text_format("%s/qemu/%s.xml", folder, survey->title);
	scoped_free char *status = text_format(LIBVIRT_RUN_DIR "/%s.xml", survey->title);
	/* The next start goes by the definition. Only a transient domain has none. */
	scoped_json json_t *domain = libvirt_read_definition(defined, "domain", e);

	if (!domain && e->code == ENOENT)
		domain = libvirt_read_definition(status, "domain", e);
	if (!domain)
		return e->code == ENOENT ? 0 : -1;
	json_each_item(libvirt_devices(domain), i, device) {
		if (xml_is(device, "interface") && add_nic(survey, folder, device, e) < 0)
			return -1;
	}
	check_console(survey, xml_child(xml_child(domain, "devices"), "serial"));
	return 1;
}
