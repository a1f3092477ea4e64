#include "agent/hypervisor/proxmox.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "agent/host/guest_liveness.h"
#include "agent/host/job_lock.h"
#include "agent/host/proxmox_config.h"
#include "agent/supervisor/client.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"

#define MICROVM_NICS 6
#define SERIAL_PORTS 4
/* A container that reboots itself calls no hook, and has no link for a while. */
#define CONTAINER_GRACE_SECONDS 120

struct vm {
	const char *id;
	bool container;
	bool microvm;
	json_t *config;
	char *definition;
	char *text;
	char *path;
};

static char *folder(const struct config *config, const char *value, const char *fallback)
{
	return io_absolute(config->folder, value ? value : fallback);
}

static char *run_file(const struct config *config, const char *vmid, const char *suffix)
{
	scoped_free char *run_dir = folder(config, config->proxmox_run_dir, "/var/run/qemu-server");

	return text_format("%s/%s.%s", run_dir, vmid, suffix);
}

char *proxmox_config_folder(const struct config *config)
{
	return folder(config, config->proxmox_config_dir, "/etc/pve");
}

/* On a migration target the file is still the source node's. */
static int read_config(const struct config *config, struct vm *vm, struct err *e)
{
	scoped_free char *root = proxmox_config_folder(config);
	const char *source = getenv("PVE_MIGRATED_FROM");
	struct utsname host = { 0 };

	uname(&host);
	host.nodename[strcspn(host.nodename, ".")] = '\0';
	const char *const nodes[] = { source && name_is_valid(source) ? source : "", "",
				      host.nodename };

	for (size_t i = 0; i < 2 * ARRAY_LEN(nodes); i++) {
		const char *node = nodes[i / 2];
		scoped_free char *path =
			text_format("%s/%s%s/%s/%s.conf", root, *node ? "nodes/" : ".", node,
				    i % 2 ? "lxc" : "qemu-server", vm->id);
		scoped_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
		scoped_free char *text = fd < 0 ? NULL : io_slurp(fd, PROXMOX_CONFIG_MAX, NULL);

		if (!text && errno != ENOENT)
			return err_set(e, errno, "cannot read %s", path);
		if (!text)
			continue;
		vm->config = proxmox_config_parse(text, &vm->definition);
		vm->text = text_copy(text);
		vm->path = text_copy(path);
		vm->container = i % 2 == 1;
		vm->microvm = strstr(json_get_text(vm->config, "machine"), "microvm");
		return 0;
	}
	return err_set(e, 0, "there is no %s.conf under %s; check config_dir in [proxmox]", vm->id,
		       root);
}

static const char *numbered_value(const struct vm *vm, const char *stem, unsigned int number)
{
	scoped_free char *key = text_format("%s%u", stem, number);

	return json_get_text(vm->config, key);
}

/* "dhcp", "auto" and "manual" say nothing of the address. */
static void add_hint(struct names *hints, const char *properties, const char *key)
{
	scoped_free char *value = proxmox_property(properties, key);
	struct ip ip;

	if (value)
		value[strcspn(value, "/")] = '\0';
	if (value && ip_parse(value, &ip, ERR_IGNORED) == 0)
		names_add(hints, value);
}

static int add_nic(struct hook *hook, const struct vm *vm, unsigned int number, struct err *e)
{
	const char *nic = numbered_value(vm, "net", number);
	const char *addresses = vm->container ? nic : numbered_value(vm, "ipconfig", number);
	scoped_free char *key = text_format("net%u", number);
	scoped_free char *link =
		text_format("%s%si%u", vm->container ? "veth" : "tap", vm->id, number);
	scoped_free char *bridge = proxmox_property(nic, "bridge");
	scoped_free char *mac = proxmox_mac(nic);
	scoped_names struct names hints = { 0 };

	if (!*nic)
		return 0;
	if (!bridge)
		return hook_add_tapless_nic(hook, key, "give it a bridge=, or remove it", e);
	add_hint(&hints, addresses, "ip");
	add_hint(&hints, addresses, "ip6");
	return hook_add_nic(hook, link, mac, bridge, &hints, e) < 0 ? err_wrap(e, "%s", key) : 0;
}

static int add_serials(struct hook *hook, const struct config *config, const struct vm *vm,
		       struct err *e)
{
	const char *log = json_get_text(vm->config, "lxc.console.logfile");

	if (vm->container)
		return *log ? hook_add_serial(hook, log, e) : 0;
	for (unsigned int i = 0; i < SERIAL_PORTS; i++) {
		const char *port = numbered_value(vm, "serial", i);
		scoped_free char *key = text_format("serial%u", i);
		scoped_free char *socket = run_file(config, vm->id, key);

		/* A microvm has this one socket, whatever its configuration says. */
		if ((vm->microvm ? i == 0 : text_equal(port, "socket")) &&
		    hook_add_serial(hook, socket, e) < 0)
			return -1;
		if (!vm->microvm && port[0] == '/')
			guest_add_channel(&hook->spec.guest, "host_device", key);
	}
	return 0;
}

static void add_signs_of_life(struct guest_description *guest, const struct config *config,
			      const struct vm *vm)
{
	scoped_free char *lock_dir =
		folder(config, config->proxmox_lock_dir, "/var/lock/qemu-server");

	names_format(&guest->link_prefixes, "tap%si", vm->id);
	names_format(&guest->link_prefixes, "veth%si", vm->id);
	guest_note_caller(guest);
	if (vm->container) {
		guest->monitor = text_format("@/var/lib/lxc/%s/command", vm->id);
	} else {
		guest->pid_file = run_file(config, vm->id, "pid");
		guest->lock_file = text_format("%s/lock-%s.conf", lock_dir, vm->id);
	}
}

/* When a migration is done, the file moves from the source node's folder to this one's. */
static void add_live_definitions(struct guest_description *guest, const struct config *config,
				 const struct vm *vm)
{
	scoped_free char *root = proxmox_config_folder(config);

	names_add(&guest->live_definitions, vm->path);
	names_format(&guest->live_definitions, "%s/qemu-server/%s.conf", root, vm->id);
	guest->paused_for_backup = proxmox_is_locked_for_backup(vm->config);
}

static void vm_free(struct vm *vm)
{
	json_decref(vm->config);
	free(vm->definition);
	free(vm->text);
	free(vm->path);
}

#define scoped_vm __attribute__((cleanup(vm_free)))

int proxmox_describe(struct hook *hook, const struct config *config, const char *vmid,
		     struct err *e)
{
	scoped_vm struct vm vm = { .id = vmid };

	if (read_config(config, &vm, e) < 0 || hook_begin(hook, config, "proxmox", vmid, e) < 0 ||
	    (vm.container && hook_need_grace(hook, CONTAINER_GRACE_SECONDS, e) < 0) ||
	    add_serials(hook, config, &vm, e) < 0)
		return -1;
	for (unsigned int i = 0; i < (vm.microvm ? MICROVM_NICS : PROXMOX_NICS); i++) {
		if (add_nic(hook, &vm, i, e) < 0)
			return -1;
	}
	proxmox_add_channels(&hook->spec.guest, vm.config);
	hook->spec.guest.labels = proxmox_tag_labels(vm.config);
	if (vm.microvm && access("/dev/vhost-vsock", F_OK) == 0)
		guest_add_channel(&hook->spec.guest, "vsock", "machine");
	if (!vm.container)
		add_live_definitions(&hook->spec.guest, config, &vm);
	hook_set_definition(hook, "guest.conf", vm.definition);
	add_signs_of_life(&hook->spec.guest, config, &vm);
	return 0;
}

char *proxmox_read_vm(const struct config *config, const char *vmid, struct err *e)
{
	scoped_vm struct vm vm = { .id = vmid };

	if (read_config(config, &vm, e) < 0)
		return NULL;
	if (!vm.container)
		return text_copy(vm.text);
	err_set(e, 0, "%s is a container", vmid);
	return NULL;
}

json_t *proxmox_read_keys(const struct config *config, const char *vmid, bool *is_container,
			  struct err *e)
{
	scoped_vm struct vm vm = { .id = vmid };

	if (read_config(config, &vm, e) < 0)
		return NULL;
	*is_container = vm.container;
	return json_incref(vm.config);
}

bool proxmox_vm_is_running(const struct config *config, const char *vmid)
{
	scoped_guest struct guest_description guest = { .pid_file = run_file(config, vmid, "pid") };

	return guest_has_process(&guest);
}

static bool uses_dhcp(const struct vm *vm)
{
	for (unsigned int i = 0; i < PROXMOX_NICS; i++) {
		const char *addresses = numbered_value(vm, vm->container ? "net" : "ipconfig", i);
		scoped_free char *ip = proxmox_property(addresses, "ip");

		if (ip && text_equal(ip, "dhcp") && *numbered_value(vm, "net", i))
			return true;
	}
	return false;
}

int proxmox_read_facts(const struct config *config, const char *vmid, struct proxmox_facts *facts,
		       struct err *e)
{
	scoped_vm struct vm vm = { .id = vmid };

	if (read_config(config, &vm, e) < 0)
		return -1;

	scoped_guest struct guest_description guest = { 0 };
	scoped_free char *servers = text_copy(json_get_text(vm.config, "nameserver"));

	facts->hookscript = text_copy(json_get_text(vm.config, "hookscript"));
	add_signs_of_life(&guest, config, &vm);
	facts->running = guest_has_process(&guest) || guest_has_links(&guest);
	facts->uses_dhcp = uses_dhcp(&vm);
	proxmox_list_unhooking(vm.text, facts->hookscript, &facts->unhooking);
	for (char *rest = servers; rest;)
		names_add(&facts->nameservers, strsep(&rest, " ,;"));
	add_hint(&facts->gateways, numbered_value(&vm, vm.container ? "net" : "ipconfig", 0), "gw");
	add_hint(&facts->gateways, numbered_value(&vm, vm.container ? "net" : "ipconfig", 0),
		 "gw6");
	return 0;
}

void proxmox_facts_free(struct proxmox_facts *facts)
{
	free(facts->hookscript);
	names_free(&facts->unhooking);
	names_free(&facts->nameservers);
	names_free(&facts->gateways);
}

/* A template is started only to be backed up: paused for good, and with no NIC or console. */
static bool is_template(const struct config *config, const char *vmid)
{
	scoped_vm struct vm vm = { .id = vmid };

	return read_config(config, &vm, ERR_IGNORED) == 0 && !vm.container &&
	       proxmox_is_enabled(json_get_text(vm.config, "template"));
}

static int pre_start(const struct config *config, const struct spool *spool, const char *vmid,
		     struct err *e)
{
	scoped_hook struct hook hook = { 0 };

	return proxmox_describe(&hook, config, vmid, e) < 0 ? -1 : hook_arm(&hook, spool, e);
}

/* On older hosts post-stop comes late, and must not end the run of the VM's next start. */
static int post_stop(const struct config *config, const struct spool *spool, const char *vmid,
		     struct err *e)
{
	scoped_guest struct guest_description guest = { .pid_file = run_file(config, vmid, "pid") };

	names_format(&guest.link_prefixes, "veth%si", vmid);
	if (guest_has_process(&guest) || guest_has_links(&guest)) {
		log_line("%s is running, so its run goes on", vmid);
		return 0;
	}
	return hook_seal(spool, vmid, e);
}

int proxmox_hook(const struct config *config, const struct err *config_error,
		 const struct spool *spool, const char *vmid, const char *phase, struct err *e)
{
	uint64_t number;

	if (units_number(vmid, 100, 999999999, &number, e) < 0 || vmid[0] == '0')
		return err_usage(e, "'%.40s' is not a VMID; call this as 'hook proxmox VMID PHASE'",
				 vmid);
	if (job_has_guest(spool, vmid))
		return text_equal(phase, "pre-start") ? job_lock_admit(spool, vmid, e) : 0;
	if (text_ends(phase, "-start") && is_template(config, vmid))
		return 0;
	if (text_equal(phase, "pre-start") && config_error)
		return err_usage(e, "%s may not start until the configuration is mended", vmid);
	if (text_equal(phase, "pre-start"))
		return pre_start(config, spool, vmid, e);
	if (text_equal(phase, "post-stop"))
		return post_stop(config, spool, vmid, e);
	if (text_equal(phase, "post-start") && !client_is_live(spool, vmid))
		log_line("%s has started, but has no live run", vmid);
	/* After pre-stop the guest may well go on running, as when a shutdown times out. */
	else if (!text_equal(phase, "post-start") && !text_equal(phase, "pre-stop"))
		log_line("ignoring the unknown phase '%.40s'", phase);
	return 0;
}
