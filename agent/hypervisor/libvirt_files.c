#include "agent/hypervisor/libvirt_files.h"

#include <errno.h>
#include <fcntl.h>

#include "core/config/ini.h"
#include "core/io.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/xml.h"

#define NETWORK_RUN_DIR "/run/libvirt/network"

json_t *libvirt_read_definition(const char *path, const char *kind, struct err *e)
{
	scoped_free char *text = ini_read(path, NULL, e);
	scoped_json json_t *root = text ? xml_parse(text, strlen(text), e) : NULL;
	json_t *definition = json_incref(xml_is(root, kind) ? root : xml_child(root, kind));

	if (text && !definition)
		err_set(e, 0, "%s is not a %s's XML", path, kind);
	return definition;
}

static int find_in(const char *folder, const json_t *source, json_t **found, struct err *e)
{
	const char *name = xml_attribute(source, "network");
	const char *bridge = xml_attribute(source, "bridge");
	scoped_free char *wanted = text_format("%s.xml", name);
	scoped_names struct names files = { 0 };

	if (!*name && !*bridge)
		return 0;
	if (io_list(AT_FDCWD, folder, &files) < 0 && errno != ENOENT)
		return err_set(e, errno, "cannot list %s", folder);
	for (size_t i = 0; i < files.count && !*found; i++) {
		if (*name ? !text_equal(files.items[i], wanted)
			  : !text_ends(files.items[i], ".xml"))
			continue;
		scoped_free char *path = text_format("%s/%s", folder, files.items[i]);
		scoped_json json_t *network = libvirt_read_definition(path, "network", e);

		if (!network)
			return -1;
		if (*name ||
		    text_equal(xml_attribute(xml_child(network, "bridge"), "name"), bridge))
			*found = json_incref(network);
	}
	return 0;
}

int libvirt_find_network(const char *folder, const json_t *source, json_t **network, struct err *e)
{
	scoped_free char *defined = text_format("%s/qemu/networks", folder);

	*network = NULL;
	if (find_in(NETWORK_RUN_DIR, source, network, e) < 0)
		return -1;
	return *network ? 0 : find_in(defined, source, network, e);
}

bool libvirt_network_has_dhcp_options(const json_t *network)
{
	json_each_item(xml_children(xml_child(network, "dnsmasq:options")), i, option) {
		if (text_starts(xml_attribute(option, "value"), "dhcp-option"))
			return true;
	}
	return false;
}

bool libvirt_network_is_router(const json_t *network)
{
	return xml_child(network, "forward");
}

bool libvirt_network_is_resolver(const json_t *network)
{
	return !text_equal(xml_attribute(xml_child(network, "dns"), "enable"), "no");
}
