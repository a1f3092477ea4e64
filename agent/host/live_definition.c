#include "agent/host/live_definition.h"

#include <fcntl.h>
#include <fnmatch.h>

#include "agent/host/libvirt_domain.h"
#include "agent/host/proxmox_config.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/xml.h"

char *live_definition_read(const struct names *paths)
{
	char *text = NULL;

	for (size_t i = 0; i < paths->count && !text; i++)
		text = io_slurp_at(AT_FDCWD, paths->items[i], LIBVIRT_XML_MAX, NULL);
	return text;
}

static void parse_proxmox(struct live_definition *definition, const char *text, const char *earlier)
{
	scoped_free char *unused = NULL;
	scoped_json json_t *config = proxmox_config_parse(text, &unused);
	scoped_json json_t *pending = proxmox_pending(earlier ? earlier : "");

	json_each_member(pending, key, value)
		json_object_del(config, key);
	json_each_member(config, key, value) {
		scoped_free char *bridge = proxmox_property(json_as_text(value), "bridge");

		if (fnmatch("net[0-9]*", key, 0) == 0 && !bridge)
			guest_add_channel(&definition->guest, CHANNEL_NIC_WITHOUT_TAP, key);
	}
	proxmox_add_channels(&definition->guest, config);
	definition->guest.labels = proxmox_tag_labels(config);
	definition->locked_for_backup = proxmox_is_locked_for_backup(config);
}

static void add_libvirt_nic(struct live_definition *definition, const json_t *nic)
{
	scoped_free char *title = libvirt_nic_title(nic);

	if (libvirt_nic_has_tap(nic) && *libvirt_nic_link(nic))
		names_add(&definition->links, libvirt_nic_link(nic));
	else
		guest_add_channel(&definition->guest, CHANNEL_NIC_WITHOUT_TAP, title);
}

static int parse_libvirt(struct live_definition *definition, const char *text, struct err *e)
{
	scoped_json json_t *domain = libvirt_domain_of_status(text, e);

	json_each_item(libvirt_devices(domain), i, device) {
		if (xml_is(device, "interface"))
			add_libvirt_nic(definition, device);
		libvirt_add_channel(&definition->guest, device);
	}
	return domain ? 0 : -1;
}

int live_definition_parse(struct live_definition *definition, const char *hypervisor,
			  const char *text, const char *earlier, struct err *e)
{
	if (text_equal(hypervisor, "libvirt"))
		return parse_libvirt(definition, text, e);
	parse_proxmox(definition, text, earlier);
	return 0;
}

void live_definition_free(struct live_definition *definition)
{
	guest_free(&definition->guest);
	names_free(&definition->links);
}
