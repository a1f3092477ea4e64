/* One of the operator's VMs, rolled back with qm before the job and after it. */
#include "agent/hypervisor/proxmox.h"

#include <ctype.h>

#include "agent/host/proxmox_config.h"
#include "agent/jobs/disks/sample_disk.h"
#include "agent/jobs/drivers/driver.h"
#include "agent/jobs/slot/tool.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"

/* In the record, from just before the first rollback. */
#define SNAPSHOT "snapshot"
#define ROLLBACK_TIMEOUT (30 * MINUTE)

/* NULL with e set. */
static json_t *read_live(const struct slot *slot, struct err *e)
{
	scoped_free char *text = proxmox_read_vm(slot->config, slot->name, e);
	scoped_free char *definition = NULL;

	return text ? proxmox_config_parse(text, &definition) : NULL;
}

/* One that cannot be read is taken, so that the job fails and says why. */
static bool is_idle(const struct slot *slot)
{
	scoped_json json_t *live = read_live(slot, ERR_IGNORED);

	return !json_object_get(live, "lock") && !proxmox_vm_is_running(slot->config, slot->name);
}

static int check_snapshot(const struct job_guest *g, json_t *snapshot, struct err *e)
{
	const struct job_profile *p = g->profile;
	scoped_guest struct guest_description found = { 0 };

	if (!json_object_size(snapshot))
		return err_set(e, 0, "%s has no snapshot '%s'", g->slot->name, p->snapshot);
	if (json_object_get(snapshot, "vmstate"))
		return err_set(e, 0,
			       "the snapshot '%s' has RAM, so the guest would not boot; take one "
			       "of the stopped VM",
			       p->snapshot);
	if (!json_object_get(snapshot, p->disk))
		return err_set(e, 0, "the snapshot '%s' has no %s; name its system disk in disk",
			       p->snapshot, p->disk);
	proxmox_add_channels(&found, snapshot);
	for (size_t i = 0; i < found.channel_count; i++) {
		if (text_equal(found.channels[i].kind, "shared_folder"))
			return err_set(e, 0,
				       "the snapshot '%s' shares a folder by %s; take one without",
				       p->snapshot, found.channels[i].device);
	}
	return 0;
}

static int roll_back(const struct slot *slot, struct err *e)
{
	return tool_run(slot,
			ARGV("qm", "rollback", slot->name, json_get_text(slot->record, SNAPSHOT)),
			ROLLBACK_TIMEOUT, NULL, e);
}

static int check_disk(const struct job_guest *g, const json_t *snapshot, struct err *e)
{
	const char *disk = json_get_text(snapshot, g->profile->disk);
	scoped_free char *volume = proxmox_property(disk, "file");
	scoped_free char *identity = json_line(snapshot);
	scoped_free char *path = NULL;

	if (!volume)
		volume = text_format("%.*s", (int)strcspn(disk, ","), disk);
	if (tool_run(g->slot, ARGV("pvesm", "path", volume), TOOL_TIMEOUT, &path, e) < 0)
		return -1;
	return image_check_volume(g->slot, text_trim(path), identity, g->profile->image_sha256, e);
}

/* Proxmox takes a file as a disk only from one of its storages, so these two go into args. */
static int attach_disks(const struct slot *slot, const json_t *snapshot, struct err *e)
{
	const char *folder = slot->lock.path;

	for (const char *at = folder; *at; at++) {
		if (!isalnum((unsigned char)*at) && !strchr("/._-", *at))
			return err_set(e, 0,
				       "under Proxmox the state folder's path has only letters, "
				       "digits, '.', '_' and '-'");
	}
	scoped_free char *args = text_format(
		"%s -drive file=%s/" SLOT_SAMPLE ",if=none,id=twsample,format=raw,readonly=on "
		"-device virtio-blk-pci,drive=twsample,serial=" SAMPLE_DISK_SERIAL
		" -drive file=%s/" SLOT_RESULTS ",if=none,id=twresults,format=raw "
		"-device virtio-blk-pci,drive=twresults,serial=" RESULTS_DISK_SERIAL,
		json_get_text(snapshot, "args"), folder, folder);

	return tool_run(slot,
			ARGV("qm", "set", slot->name, "--args", text_trim(args), "--serial0",
			     "socket", "--agent", "0", "--reboot", "0"),
			TOOL_TIMEOUT, NULL, e);
}

static int prepare(struct job_guest *g, struct err *e)
{
	const struct slot *slot = g->slot;
	scoped_free char *text = proxmox_read_vm(slot->config, slot->name, e);
	scoped_json json_t *snapshot = text ? proxmox_snapshot(text, g->profile->snapshot) : NULL;

	if (!snapshot || check_snapshot(g, snapshot, e) < 0)
		return -1;
	json_put(slot->record, SNAPSHOT, json_text(g->profile->snapshot));
	if (slot_save(slot, e) < 0 || roll_back(slot, e) < 0 || check_disk(g, snapshot, e) < 0 ||
	    attach_disks(slot, snapshot, e) < 0)
		return -1;
	return proxmox_describe(&g->hook, g->run_config, slot->name, e);
}

static int start(struct job_guest *g, struct err *e)
{
	return tool_run(g->slot, ARGV("qm", "start", g->slot->name), TOOL_TIMEOUT, NULL, e);
}

static int poll_guest(struct job_guest *g, struct err *e)
{
	(void)e;
	return proxmox_vm_is_running(g->slot->config, g->slot->name);
}

static int stop(struct job_guest *g, struct err *e)
{
	const struct slot *slot = g->slot;

	if (!json_object_get(slot->record, SNAPSHOT) ||
	    !proxmox_vm_is_running(slot->config, slot->name))
		return 0;
	return tool_run(slot, ARGV("qm", "stop", slot->name), TOOL_TIMEOUT, NULL, e);
}

static int clean(struct job_guest *g, struct err *e)
{
	const struct slot *slot = g->slot;

	if (!json_object_get(slot->record, SNAPSHOT))
		return 0;
	scoped_json json_t *live = read_live(slot, e);

	if (!live)
		return -1;
	/* That is ours, from a rollback that failed or was cut off. Any other lock stays. */
	if (text_equal(json_get_text(live, "lock"), "rollback") &&
	    tool_run(slot, ARGV("qm", "unlock", slot->name), TOOL_TIMEOUT, NULL, e) < 0)
		return -1;
	return roll_back(slot, e);
}

const struct driver proxmox_driver = { is_idle, prepare, start, poll_guest, stop, clean };
