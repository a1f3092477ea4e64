#include <net/if.h>

#include "agent/host/proxmox_config.h"
#include "agent/hypervisor/proxmox.h"
#include "agent/init/survey.h"
#include "agent/init/survey_host.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"

static void read_addresses(struct surveyed_nic *nic, const char *properties)
{
	scoped_free char *ip = proxmox_property(properties, "ip");
	scoped_free char *ip6 = proxmox_property(properties, "ip6");
	scoped_free char *router = proxmox_property(properties, "gw");

	nic->is_static = ip && survey_add_address(nic, ip);
	if (ip6)
		survey_add_address(nic, ip6);
	survey_state(&nic->router, router);
}

static void read_resolvers(struct surveyed_nic *nic, const json_t *keys)
{
	scoped_free char *servers = text_copy(json_get_text(keys, "nameserver"));
	size_t count = 0;

	for (char *rest = servers; rest && count < SURVEY_RESOLVERS_MAX;) {
		if (survey_state(&nic->resolvers[count], strsep(&rest, " ,;")))
			count++;
	}
}

/* The host is in a VLAN by a link on top of a VLAN-aware bridge, or else by a bridge for that tag.
 */
static char *host_link_of(const char *bridge, const char *tag)
{
	if (!tag)
		return text_copy(bridge);
	scoped_free char *on_top = text_format("%s.%s", bridge, tag);

	return if_nametoindex(on_top) ? text_copy(on_top) : text_format("%sv%s", bridge, tag);
}

static bool has_cloud_init_drive(json_t *keys)
{
	const char *key;
	const json_t *value;

	json_object_foreach(keys, key, value) {
		if (strstr(json_as_text(value), "cloudinit"))
			return true;
	}
	return false;
}

static int add_nic(struct survey *survey, json_t *keys, bool is_container, unsigned int number,
		   struct err *e)
{
	scoped_free char *key = text_format("net%u", number);
	scoped_free char *cloud_init_key = text_format("ipconfig%u", number);
	const char *properties = json_get_text(keys, key);
	scoped_free char *bridge = proxmox_property(properties, "bridge");
	scoped_free char *tag = proxmox_property(properties, "tag");
	scoped_free char *mac = proxmox_mac(properties);
	scoped_free char *link =
		text_format("%s%si%u", is_container ? "veth" : "tap", survey->title, number);

	if (!*properties)
		return 0;
	if (!bridge)
		return err_usage(e, "%s has no bridge=, so it cannot be contained; give it one",
				 key);
	struct surveyed_nic *nic = survey_add_nic(survey, link, mac, e);
	scoped_free char *host_link = host_link_of(bridge, tag);

	if (!nic)
		return err_wrap(e, "%s", key);
	if (tag)
		TEXT_PUT(nic->network, "VLAN %s of the bridge %s", tag, bridge);
	else
		TEXT_PUT(nic->network, "the bridge %s", bridge);
	read_addresses(nic, is_container ? properties : json_get_text(keys, cloud_init_key));
	read_resolvers(nic, keys);
	if (nic->is_static && !is_container && !has_cloud_init_drive(keys)) {
		nic->is_static = false;
		names_format(
			&survey->warnings,
			"it has %s but no cloud-init drive, so nothing tells it that address; if "
			"it has another, remove %s",
			cloud_init_key, cloud_init_key);
	}
	return survey_host_bridge(nic, host_link, e);
}

/* Proxmox merges these before the next start. */
static int check_pending(struct survey *survey, const struct config *config, struct err *e)
{
	scoped_free char *text = proxmox_read_vm(config, survey->title, e);
	scoped_json json_t *pending = text ? proxmox_pending(text) : NULL;
	const char *key;
	const json_t *value;

	json_object_foreach(pending, key, value) {
		if (text_starts(key, "net") || text_starts(key, "ipconfig") ||
		    (text_equal(key, "delete") && strstr(json_as_text(value), "net")))
			return err_usage(e,
					 "%s has a pending change of its network; stop it, so that "
					 "Proxmox applies that, and run this again",
					 survey->title);
	}
	return text ? 0 : -1;
}

int survey_proxmox(struct survey *survey, const struct config *config, struct err *e)
{
	bool is_container = false;
	scoped_json json_t *keys = proxmox_read_keys(config, survey->title, &is_container, e);

	if (!keys)
		return e->code ? -1 : 0;
	if (!is_container && check_pending(survey, config, e) < 0)
		return -1;
	for (unsigned int i = 0; i < PROXMOX_NICS; i++) {
		if (add_nic(survey, keys, is_container, i, e) < 0)
			return -1;
	}
	if (!is_container && !text_equal(json_get_text(keys, "serial0"), "socket") &&
	    !strstr(json_get_text(keys, "machine"), "microvm"))
		names_format(
			&survey->warnings,
			"its first serial port is not recorded; run 'qm set %s --serial0 socket'",
			survey->title);
	return 1;
}
