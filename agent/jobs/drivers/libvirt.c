/* A transient libvirt domain, made and ended with virsh. */
#include "agent/hypervisor/libvirt.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "agent/host/guest_liveness.h"
#include "agent/jobs/disks/sample_disk.h"
#include "agent/jobs/drivers/own_guest.h"
#include "agent/jobs/drivers/tap.h"
#include "agent/jobs/slot/tool.h"
#include "core/amount.h"
#include "core/buffer.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/xml.h"

#define VIRSH(...) ARGV("virsh", "--quiet", "--connect", "qemu:///system", __VA_ARGS__)
#define DEFINITION "domain.xml"
#define LOG_FORMAT "/var/log/libvirt/qemu/" JOB_DOMAIN_PREFIX "%s.log"
#define LOG_MAX MIB
/* In the record, from just before the start: the size that libvirt's log of this name had. */
#define LOG_START "libvirt_log_start"
#define STOP_TIMEOUT MINUTE
#define STOP_INTERVAL (20 * MILLISECOND)

static char *domain_of(const struct slot *slot)
{
	return text_format(JOB_DOMAIN_PREFIX "%s", slot->name);
}

static void add_element(struct buffer *xml, const char *name, const char *text)
{
	scoped_free char *escaped = text ? xml_escape(text) : NULL;

	if (escaped)
		buffer_format(xml, "<%s>%s</%s>\n", name, escaped, name);
}

static char *escaped_path(const struct slot *slot, const char *file)
{
	scoped_free char *path = slot_path(slot, file);

	return xml_escape(path);
}

/* more is the rest of the element. */
static void add_disk(struct buffer *xml, const struct slot *slot, const char *file,
		     const char *format, const char *target, const char *more)
{
	scoped_free char *path = escaped_path(slot, file);

	buffer_format(
		xml,
		"<disk type='file' device='disk'><driver name='qemu' type='%s' cache='unsafe'/>"
		"<source file='%s'/><target dev='%s' bus='virtio'/>%s</disk>\n",
		format, path, target, more);
}

static void add_devices(struct buffer *xml, const struct job_guest *g)
{
	const struct job_nic nic = job_nic_of(g->slot);
	scoped_free char *serial = escaped_path(g->slot, SLOT_SERIAL);
	scoped_free char *image = xml_escape(g->profile->image);
	scoped_free char *backing =
		text_format("<backingStore type='file'><format type='%s'/><source file='%s'/>"
			    "<backingStore/></backingStore>",
			    g->image.format, image);

	add_disk(xml, g->slot, SLOT_OVERLAY, "qcow2", "vda", backing);
	add_disk(xml, g->slot, SLOT_SAMPLE, "raw", "vdb",
		 "<readonly/><serial>" SAMPLE_DISK_SERIAL "</serial>");
	add_disk(xml, g->slot, SLOT_RESULTS, "raw", "vdc",
		 "<serial>" RESULTS_DISK_SERIAL "</serial>");
	buffer_format(
		xml,
		"<interface type='ethernet'><mac address='%s'/><target dev='%s' managed='no'/>"
		"<model type='virtio'/><rom enabled='no'/></interface>\n"
		"<serial type='unix'><source mode='bind' path='%s'/></serial>\n"
		"<rng model='virtio'><backend model='random'>/dev/urandom</backend></rng>\n"
		"<controller type='usb' model='none'/><memballoon model='none'/>\n",
		nic.mac, nic.link, serial);
	/* Boot loaders take a screen for granted. */
	if (!g->profile->kernel)
		buffer_text(xml, "<video><model type='vga'/></video>\n");
}

static char *define(const struct job_guest *g, const char *domain)
{
	const struct job_profile *p = g->profile;
	struct buffer xml = { 0 };

	buffer_format(&xml,
		      "<domain type='%s'><name>%s</name>\n"
		      "<memory unit='MiB'>%" PRIu64 "</memory><vcpu>%" PRIu64 "</vcpu>%s\n"
		      "<os><type arch='x86_64' machine='q35'>hvm</type>\n",
		      p->accel == JOB_KVM ? "kvm" : "qemu", domain, p->memory / MIB, p->cpus,
		      p->accel == JOB_KVM ? "<cpu mode='host-passthrough'/>" : "");
	add_element(&xml, "kernel", p->kernel);
	add_element(&xml, "initrd", p->initrd);
	add_element(&xml, "cmdline", p->cmdline);
	buffer_text(&xml, "</os><features><acpi/></features>\n"
			  "<on_reboot>destroy</on_reboot><on_crash>destroy</on_crash><devices>\n");
	add_devices(&xml, g);
	buffer_text(&xml, "</devices></domain>\n");
	return buffer_take(&xml);
}

static int prepare(struct job_guest *g, struct err *e)
{
	scoped_free char *domain = domain_of(g->slot);

	if (own_guest_prepare(g, e) < 0)
		return -1;
	scoped_free char *xml = define(g, domain);
	scoped_json json_t *parsed = xml_parse(xml, strlen(xml), e);

	if (!parsed || libvirt_describe(&g->hook, g->run_config, domain, parsed, false, e) < 0)
		return -1;
	if (io_replace(g->slot->lock.dir, DEFINITION, xml, 0600, false) < 0)
		return err_set(e, errno, "cannot write in %s", g->slot->lock.path);
	return 0;
}

static uint64_t log_size(const char *path)
{
	struct stat st;

	return stat(path, &st) == 0 ? (uint64_t)st.st_size : 0;
}

static int start(struct job_guest *g, struct err *e)
{
	scoped_free char *definition = slot_path(g->slot, DEFINITION);
	scoped_free char *log = text_format(LOG_FORMAT, g->slot->name);

	json_put(g->slot->record, LOG_START, json_count(log_size(log)));
	if (slot_save(g->slot, e) < 0)
		return -1;
	return tool_run(g->slot, VIRSH("create", definition), TOOL_TIMEOUT, NULL, e);
}

static bool has_process(const struct slot *slot)
{
	scoped_free char *domain = domain_of(slot);
	scoped_guest struct guest_description guest = { 0 };

	libvirt_add_run_files(&guest, domain);
	return guest_has_process(&guest);
}

static int poll_guest(struct job_guest *g, struct err *e)
{
	return has_process(g->slot) ? 1 : own_guest_check_end(g, e);
}

/* Returns 1 if libvirt still has the domain, else 0, or -1. */
static int is_listed(const struct slot *slot, const char *domain, struct err *e)
{
	scoped_free char *names = NULL;

	if (tool_run(slot, VIRSH("list", "--name"), TOOL_TIMEOUT, &names, e) < 0)
		return has_process(slot) ? -1 : 0;
	for (char *rest = names; rest;) {
		if (text_equal(text_trim(strsep(&rest, "\n")), domain))
			return 1;
	}
	return 0;
}

/* A log that is shorter than it was has been rotated, and is all this guest's. */
static void copy_log(const struct slot *slot)
{
	scoped_free char *path = text_format(LOG_FORMAT, slot->name);
	const uint64_t start = json_get_count(slot->record, LOG_START);
	const uint64_t size = log_size(path);
	scoped_fd int fd = io_open_plain(AT_FDCWD, path);
	size_t len;
	scoped_free char *text =
		io_slurp_end(fd, amount_min(size < start ? size : size - start, LOG_MAX), &len);

	slot_log(slot, "==> %s <==", path);
	if (!text || io_write(slot->log, text, len) < 0)
		slot_log(slot, "%s", strerror(errno));
}

static int stop(struct job_guest *g, struct err *e)
{
	const struct slot *slot = g->slot;
	const int64_t deadline = clock_steady() + STOP_TIMEOUT;
	scoped_free char *domain = domain_of(slot);
	int listed;

	if (!json_object_get(slot->record, LOG_START))
		return 0;
	while ((listed = is_listed(slot, domain, e)) > 0) {
		/* It fails for a domain that is just going by itself. */
		if (tool_run(slot, VIRSH("destroy", domain), TOOL_TIMEOUT, NULL, e) == 0)
			listed = 0;
		if (!listed || clock_steady() > deadline)
			break;
		clock_sleep(STOP_INTERVAL);
	}
	copy_log(slot);
	return listed ? -1 : 0;
}

const struct driver libvirt_driver = { NULL, prepare, start, poll_guest, stop, own_guest_clean };
