#include "agent/hypervisor/libvirt.h"

#include <errno.h>
#include <unistd.h>

#include "agent/host/run_lock.h"
#include "agent/hypervisor/secrets.h"
#include "agent/supervisor/client.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "core/xml.h"

#define DOMAIN_XML_MAX (4 * MIB)

static json_t *read_domain(struct err *e)
{
	size_t len;
	scoped_free char *text = io_slurp(STDIN_FILENO, DOMAIN_XML_MAX, &len);
	scoped_json json_t *domain = text ? xml_parse(text, len, e) : NULL;

	if (!text)
		err_set(e, errno, "the limit is 4 MiB");
	else if (domain && (!text_equal(json_get_text(domain, "name"), "domain") ||
			    !xml_child(domain, "devices")))
		err_set(e, 0, "it is not a <domain> with <devices>");
	else if (domain)
		return json_incref(domain);
	err_wrap(e, "cannot read the domain's XML from stdin");
	return NULL;
}

static json_t *devices_of(const json_t *domain)
{
	return xml_children(xml_child(domain, "devices"));
}

static bool is_named(const json_t *element, const char *name)
{
	return text_equal(json_get_text(element, "name"), name);
}

static bool is_of_type(const json_t *element, const char *type)
{
	return text_equal(xml_attribute(element, "type"), type);
}

static const char *or_null(const char *text)
{
	return *text ? text : NULL;
}

static int add_nic(struct hook *hook, const json_t *nic, bool may_be_stopped, struct err *e)
{
	scoped_free char *stand_in = text_format("its-nic%zu", hook->spec.nic_count);
	const char *named = xml_attribute(xml_child(nic, "target"), "dev");
	const char *link = *named || !may_be_stopped ? named : stand_in;
	const char *mac = xml_attribute(xml_child(nic, "mac"), "address");
	const bool has_tap = is_of_type(nic, "bridge") || is_of_type(nic, "network") ||
			     is_of_type(nic, "ethernet") || is_of_type(nic, "direct");
	scoped_free char *title =
		text_format("the %s interface %s", xml_attribute(nic, "type"), mac);
	scoped_names struct names hints = { 0 };

	if (!has_tap || !*link)
		return hook_add_tapless_nic(hook, title, "use type bridge, network or ethernet", e);
	/* An <ip> directly in the interface is the guest's; one inside <source> is the host's. */
	json_each_item(xml_children(nic), i, child) {
		if (is_named(child, "ip") && *xml_attribute(child, "address"))
			names_add(&hints, xml_attribute(child, "address"));
	}
	json_each_item(xml_children(xml_child(nic, "filterref")), i, child) {
		if (text_equal(xml_attribute(child, "name"), "IP"))
			names_add(&hints, xml_attribute(child, "value"));
	}
	return hook_add_nic(hook, link, or_null(mac), NULL, &hints, e);
}

/* The first <console> only repeats serial port 0. */
static bool is_console(const json_t *device)
{
	return is_named(device, "serial") ||
	       (is_named(device, "console") && is_of_type(xml_child(device, "target"), "virtio"));
}

static const char *log_of(const json_t *console)
{
	return or_null(xml_attribute(xml_child(console, "log"), "file"));
}

/* Where to hear a console from its first byte, or NULL. A log leaves a pty to virsh console. */
static const char *early_path_of(const json_t *console)
{
	const json_t *source = xml_child(console, "source");

	if (is_of_type(console, "file") ||
	    (is_of_type(console, "unix") && text_equal(xml_attribute(source, "mode"), "bind")))
		return or_null(xml_attribute(source, "path"));
	return log_of(console);
}

static int add_console(struct hook *hook, const json_t *console, struct err *e)
{
	const char *path = early_path_of(console);
	scoped_free char *title = text_format("%s of type %s", json_get_text(console, "name"),
					      xml_attribute(console, "type"));

	if (!path && !is_of_type(console, "pty") && !is_of_type(console, "null"))
		guest_add_channel(&hook->spec.guest, "unrecorded_console", title);
	return path ? hook_add_serial(hook, path, e) : 0;
}

static void add_channel(struct hook *hook, const json_t *device)
{
	static const char *const kinds[][2] = {
		{ "vsock", "vsock" },          { "filesystem", "shared_folder" },
		{ "shmem", "shared_memory" },  { "hostdev", "host_device" },
		{ "redirdev", "host_device" }, { "smartcard", "host_device" },
		{ "parallel", "host_device" }, { "channel", "virtio_channel" },
	};
	const char *target = xml_attribute(xml_child(device, "target"), "name");

	for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
		if (is_named(device, kinds[i][0]))
			guest_add_channel(&hook->spec.guest,
					  text_starts(target, "org.qemu.guest_agent")
						  ? "guest_agent"
						  : kinds[i][1],
					  *target ? target : kinds[i][0]);
	}
}

static bool is_secret(const char *element, const char *attribute, const char *value)
{
	/* Free-form places, where a name says nothing of what is kept there. */
	static const char *const opaque[] = { "metadata", "description", "cookie", "entry" };

	for (size_t i = 0; !value && i < ARRAY_LEN(opaque); i++) {
		if (text_equal(element, opaque[i]))
			return true;
	}
	if (!value)
		return strcasestr(element, "passw") || strcasestr(element, "passphrase");
	if (!attribute)
		return text_equal(element, "cmdline") && may_be_secret(value);
	if (text_equal(attribute, "value"))
		return text_ends(element, ":env") ||
		       (text_ends(element, ":arg") && may_be_secret(value));
	return text_equal(attribute, "passwd") || text_equal(attribute, "password") ||
	       text_equal(attribute, "query");
}

int libvirt_describe(struct hook *hook, const struct config *config, const char *title,
		     const json_t *domain, bool may_be_stopped, struct err *e)
{
	scoped_free char *definition = xml_format(domain, is_secret, SECRET_REMOVED);

	if (hook_begin(hook, config, "libvirt", title, e) < 0)
		return -1;
	json_each_item(devices_of(domain), i, device) {
		if ((is_named(device, "interface") &&
		     add_nic(hook, device, may_be_stopped, e) < 0) ||
		    (is_console(device) && add_console(hook, device, e) < 0))
			return -1;
		add_channel(hook, device);
	}
	if (xml_child(domain, "qemu:commandline"))
		guest_add_channel(&hook->spec.guest, "custom_arguments", "qemu:commandline");
	hook_set_definition(hook, "guest.xml", definition);
	/* A guest that loses its NICs is still running, and still has a console and a deadline. */
	hook->spec.guest.pid_file = text_format(LIBVIRT_RUN_DIR "/%s.pid", title);
	return 0;
}

static int start(const struct config *config, const struct spool *spool, const char *title,
		 struct err *e)
{
	scoped_json json_t *domain = read_domain(e);
	scoped_hook struct hook hook = { 0 };

	return !domain || libvirt_describe(&hook, config, title, domain, false, e) < 0
		       ? -1
		       : hook_arm(&hook, spool, e);
}

/* A pty has no path until QEMU runs. */
static int add_ptys(const struct spool *spool, const char *name, struct err *e)
{
	scoped_json json_t *domain = read_domain(e);

	json_each_item(devices_of(domain), i, device) {
		const char *path = xml_attribute(xml_child(device, "source"), "path");

		if (!is_console(device) || !is_of_type(device, "pty") || log_of(device) || !*path)
			continue;
		scoped_json json_t *reply = client_ask(
			spool, name, json_build("{ss ss}", "op", "add_serial", "path", path), -1,
			NULL, CLIENT_TIMEOUT, e);

		if (!reply)
			return -1;
	}
	return domain ? 0 : -1;
}

int libvirt_hook(const struct config *config, const struct err *config_error,
		 const struct spool *spool, const char *domain, const char *operation,
		 struct err *e)
{
	char name[NAME_LEN_MAX + 1];
	int result = 0;

	/* Nothing says whether this domain is meant to be contained, so it may not start. */
	if (text_equal(operation, "start") && config_error)
		return err_usage(e, "%s may not start until the configuration is mended", domain);
	if (text_equal(operation, "start"))
		return config_guest(config, domain) ? start(config, spool, domain, e) : 0;
	/* From here on the state folder, not the configuration, says which domains are ours. */
	hook_name_of(domain, name);
	if (text_equal(operation, "started") && run_lock_is_live(spool, name))
		result = add_ptys(spool, name, e);
	else if (text_equal(operation, "stopped") || text_equal(operation, "release"))
		result = hook_seal(spool, name, e);
	if (result < 0)
		log_error(e);
	return 0;
}
