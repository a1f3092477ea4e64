#include "agent/host/libvirt_domain.h"

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/xml.h"

json_t *libvirt_domain_of_status(const char *text, struct err *e)
{
	scoped_json json_t *status = xml_parse(text, strlen(text), e);
	json_t *domain = xml_child(status, "domain");

	if (status && !domain)
		err_set(e, 0, "libvirt's status of the domain has no <domain>");
	return json_incref(domain);
}

json_t *libvirt_devices(const json_t *domain)
{
	return xml_children(xml_child(domain, "devices"));
}

bool libvirt_nic_has_tap(const json_t *nic)
{
	const char *type = xml_attribute(nic, "type");

	return text_equal(type, "bridge") || text_equal(type, "network") ||
	       text_equal(type, "ethernet") || text_equal(type, "direct");
}

const char *libvirt_nic_link(const json_t *nic)
{
	return xml_attribute(xml_child(nic, "target"), "dev");
}

const char *libvirt_nic_mac(const json_t *nic)
{
	return xml_attribute(xml_child(nic, "mac"), "address");
}

void libvirt_nic_addresses(const json_t *nic, struct names *addresses)
{
	/* An <ip> directly in the interface is the guest's; one inside <source> is the host's. */
	json_each_item(xml_children(nic), i, child) {
		if (xml_is(child, "ip") && *xml_attribute(child, "address"))
			names_add(addresses, xml_attribute(child, "address"));
	}
	json_each_item(xml_children(xml_child(nic, "filterref")), i, child) {
		if (text_equal(xml_attribute(child, "name"), "IP"))
			names_add(addresses, xml_attribute(child, "value"));
	}
}

char *libvirt_nic_title(const json_t *nic)
{
	return text_format("the %s interface %s", xml_attribute(nic, "type"), libvirt_nic_mac(nic));
}

void libvirt_add_channel(struct guest_description *guest, const json_t *device)
{
	static const char *const kinds[][2] = {
		{ "vsock", "vsock" },          { "filesystem", "shared_folder" },
		{ "shmem", "shared_memory" },  { "hostdev", "host_device" },
		{ "redirdev", "host_device" }, { "smartcard", "host_device" },
		{ "parallel", "host_device" }, { "channel", "virtio_channel" },
	};
	const char *target = xml_attribute(xml_child(device, "target"), "name");

	for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
		if (xml_is(device, kinds[i][0]))
			guest_add_channel(guest,
					  text_starts(target, "org.qemu.guest_agent")
						  ? "guest_agent"
						  : kinds[i][1],
					  *target ? target : kinds[i][0]);
	}
}
