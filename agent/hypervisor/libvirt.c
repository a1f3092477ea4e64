#include "agent/hypervisor/libvirt.h"

#include <errno.h>
#include <unistd.h>

#include "agent/host/job_lock.h"
#include "agent/host/libvirt_domain.h"
#include "agent/host/secrets.h"
#include "agent/supervisor/client.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "core/xml.h"

json_t *libvirt_read_input(const char *root, const char *part, struct err *e)
{
	size_t len;
	scoped_free char *text = io_slurp(STDIN_FILENO, LIBVIRT_XML_MAX, &len);
	scoped_json json_t *input = text ? xml_parse(text, len, e) : NULL;

	if (!text)
		err_set(e, errno, "the limit is 4 MiB");
	else if (input && (!xml_is(input, root) || !xml_child(input, part)))
		err_set(e, 0, "it is not a <%s> with <%s>", root, part);
	else if (input)
		return json_incref(input);
	err_wrap(e, "cannot read the XML from stdin");
	return NULL;
}

static json_t *read_domain(struct err *e)
{
	return libvirt_read_input("domain", "devices", e);
}

void libvirt_add_run_files(struct guest_description *guest, const char *title)
{
	guest->pid_file = text_format(LIBVIRT_RUN_DIR "/%s.pid", title);
	names_format(&guest->live_definitions, LIBVIRT_RUN_DIR "/%s.xml", title);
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
	const char *named = libvirt_nic_link(nic);
	const char *link = *named || !may_be_stopped ? named : stand_in;
	const char *mac = libvirt_nic_mac(nic);
	scoped_free char *title = libvirt_nic_title(nic);
	scoped_names struct names hints = { 0 };

	if (!libvirt_nic_has_tap(nic) || !*link)
		return hook_add_tapless_nic(hook, title, "use type bridge, network or ethernet", e);
	libvirt_nic_addresses(nic, &hints);
	return hook_add_nic(hook, link, or_null(mac), NULL, &hints, e);
}

/* The first <console> only repeats serial port 0. */
static bool is_console(const json_t *device)
{
	return xml_is(device, "serial") ||
	       (xml_is(device, "console") && is_of_type(xml_child(device, "target"), "virtio"));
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
	json_each_item(libvirt_devices(domain), i, device) {
		if ((xml_is(device, "interface") && add_nic(hook, device, may_be_stopped, e) < 0) ||
		    (is_console(device) && add_console(hook, device, e) < 0))
			return -1;
		libvirt_add_channel(&hook->spec.guest, device);
	}
	if (xml_child(domain, "qemu:commandline"))
		guest_add_channel(&hook->spec.guest, "custom_arguments", "qemu:commandline");
	hook_set_definition(hook, "guest.xml", definition);
	/* A guest that loses its NICs is still running, and still has a console and a deadline. */
	libvirt_add_run_files(&hook->spec.guest, title);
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

	json_each_item(libvirt_devices(domain), i, device) {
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
	const char *job =
		text_starts(domain, JOB_DOMAIN_PREFIX) ? domain + strlen(JOB_DOMAIN_PREFIX) : "";
	char name[NAME_LEN_MAX + 1];
	int result = 0;

	if (job_has_guest(spool, job))
		return text_equal(operation, "start") ? job_lock_admit(spool, job, e) : 0;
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
