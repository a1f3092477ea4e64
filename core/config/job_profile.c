#include "core/config/job_profile.h"

#include <strings.h>

#include "core/address.h"
#include "core/clock.h"
#include "core/config/spec.h"
#include "core/digest.h"
#include "core/mem.h"
#include "core/text.h"

/* Leaves room for a guest's number. */
#define PROFILE_NAME_MAX (NAME_LEN_MAX - 4)

const char *const job_hypervisor_names[] = { "qemu", "libvirt", "proxmox", NULL };
static const char *const accel_names[] = { "kvm", "tcg", NULL };

static int read_hash(const struct setting_value *v, struct err *e)
{
	if (setting_text(v, e) < 0)
		return -1;
	char *hash = text_lower(*(char **)setting_member(v));

	if (strlen(hash) != DIGEST_HEX_LEN || !digest_is_hex(hash))
		return err_set(e, 0, "give the %d digits that sha256sum prints", DIGEST_HEX_LEN);
	return 0;
}

static int read_name(const struct setting_value *v, struct err *e)
{
	return name_check(v->text, "name", e) < 0 ? -1 : setting_text(v, e);
}

static int read_ip(const struct setting_value *v, struct err *e)
{
	struct ip ip;

	if (strcasecmp(v->text, "dhcp") != 0 && ip_parse(v->text, &ip, e) < 0)
		return -1;
	return setting_text(v, e);
}

static int read_guest(const struct setting_value *v, struct err *e)
{
	uint64_t vmid;

	if (units_number(v->text, 100, 999999999, &vmid, e) < 0 || v->text[0] == '0')
		return err_set(e, 0, "'%.40s' is not a VMID", v->text);
	if (names_has(setting_member(v), v->text))
		return err_set(e, 0, "%s is given twice", v->text);
	names_add(setting_member(v), v->text);
	return 0;
}

static int read_folder(const struct setting_value *v, struct err *e)
{
	scoped_free char *path = io_absolute(v->base, v->text);

	(void)e;
	names_add(setting_member(v), path);
	return 0;
}

#define KEY(member, reader) "job", #member, reader, offsetof(struct job_profile, member)

const struct setting job_settings[] = {
	{ KEY(hypervisor, setting_choice), .choices = job_hypervisor_names },
	{ KEY(image_sha256, read_hash) },
	{ KEY(command, setting_text) },
	{ KEY(timeout, setting_duration), SECOND, 7 * DAY },
	{ KEY(command_timeout, setting_duration), SECOND, 7 * DAY },
	{ KEY(ip, read_ip) },
	{ KEY(sample_size, setting_size), KIB, 4 * GIB },
	{ KEY(results_size, setting_size), 64 * KIB, JOB_RESULTS_MAX },
	{ KEY(image, setting_path) },
	{ KEY(bridge, read_name), 0, INTERFACE_NAME_SIZE },
	{ KEY(accel, setting_choice), .choices = accel_names },
	{ KEY(memory, setting_size), 32 * MIB, TIB },
	{ KEY(cpus, setting_number), 1, 255 },
	{ KEY(kernel, setting_path) },
	{ KEY(initrd, setting_path) },
	{ KEY(cmdline, setting_text) },
	{ KEY(guests, read_guest), .flags = SETTING_WORDS },
	{ KEY(snapshot, read_name) },
	{ KEY(disk, read_name) },
	{ KEY(parallel, setting_number), 1, JOB_PARALLEL_MAX },
	{ KEY(queue, setting_path) },
	{ KEY(queue_limit, setting_number), 1, 10000 },
	{ KEY(samples, read_folder), .flags = SETTING_REPEATS },
	{ 0 },
};

void job_profile_init(struct job_profile *profile)
{
	*profile = (struct job_profile){ .command = text_copy("\"$SAMPLE\""),
					 .timeout = 5 * MINUTE,
					 .sample_size = 256 * MIB,
					 .results_size = 64 * MIB,
					 .queue_limit = 100 };
}

bool job_profile_takes(const struct setting *setting)
{
	static const char *const own[] = { "interface", "serial", "netns",      "rollover",
					   "wait",      "grace",  "on_deadline" };

	for (size_t i = 0; i < ARRAY_LEN(own); i++) {
		if (text_equal(setting->key, own[i]))
			return false;
	}
	return true;
}

static int check_proxmox(struct job_profile *p, struct err *e)
{
	if (!p->guests.count || !p->snapshot)
		return err_set(e, 0, "hypervisor = proxmox needs guests and a snapshot");
	if (p->image || p->bridge || p->memory || p->cpus || p->kernel || p->accel != JOB_KVM)
		return err_set(e, 0,
			       "under Proxmox the snapshot says what the guest is; remove image, "
			       "bridge, accel, memory, cpus and kernel");
	if (p->guests.count > JOB_PARALLEL_MAX)
		return err_set(e, 0, "there can be at most %d guests", JOB_PARALLEL_MAX);
	if (p->parallel > p->guests.count)
		return err_set(e, 0, "parallel is more than the %zu guest%s", p->guests.count,
			       text_plural(p->guests.count));
	p->parallel = p->parallel ? p->parallel : p->guests.count;
	p->disk = p->disk ? p->disk : text_copy("scsi0");
	return 0;
}

static int check_own_guest(struct job_profile *p, struct err *e)
{
	if (!p->image || !p->bridge)
		return err_set(e, 0, "it needs an image, and the bridge for its guest");
	if (p->guests.count || p->snapshot || p->disk)
		return err_set(e, 0, "guests, snapshot and disk are for hypervisor = proxmox");
	p->parallel = p->parallel ? p->parallel : 1;
	p->memory = p->memory ? p->memory : GIB;
	p->cpus = p->cpus ? p->cpus : 1;
	return 0;
}

size_t job_profile_guest_count(const struct job_profile *p)
{
	return p->hypervisor == JOB_PROXMOX ? p->guests.count : p->parallel;
}

int job_profile_check(struct job_profile *p, const char *name, struct err *e)
{
	struct ip ip;

	if (name_check(name, "job name", e) < 0)
		return -1;
	if (strlen(name) > PROFILE_NAME_MAX || strchr(name, '.'))
		return err_set(e, 0, "a job's name has at most %d letters, and no dot",
			       PROFILE_NAME_MAX);
	if ((p->hypervisor == JOB_PROXMOX ? check_proxmox(p, e) : check_own_guest(p, e)) < 0)
		return -1;
	if (!p->image_sha256)
		return err_set(e, 0, "it needs the image_sha256 of its golden image");
	if ((p->initrd || p->cmdline) && !p->kernel)
		return err_set(e, 0, "initrd and cmdline go with a kernel");
	if (p->command_timeout >= p->timeout)
		return err_set(e, 0,
			       "command_timeout must leave the guest time to boot and report "
			       "within timeout");
	if (p->ip && ip_try(p->ip, &ip) &&
	    ip.bytes[ip_size(ip.family) - 1] + job_profile_guest_count(p) > UINT8_MAX)
		return err_set(
			e, 0, "each of its %zu guests takes the next address after ip; start lower",
			job_profile_guest_count(p));
	p->command_timeout = p->command_timeout ? p->command_timeout : p->timeout / 2;
	return 0;
}

char *job_profile_ip(const struct job_profile *p, size_t number)
{
	struct ip ip;

	if (!p->ip || !ip_try(p->ip, &ip))
		return p->ip ? text_copy(p->ip) : NULL;
	ip.bytes[ip_size(ip.family) - 1] += (uint8_t)number;
	return text_copy(ip_format(&ip).text);
}

void job_profile_free(struct job_profile *p)
{
	char *const texts[] = { p->image_sha256, p->command, p->ip,     p->image,
				p->bridge,       p->kernel,  p->initrd, p->cmdline,
				p->snapshot,     p->disk,    p->queue };

	for (size_t i = 0; i < ARRAY_LEN(texts); i++)
		free(texts[i]);
	names_free(&p->guests);
	names_free(&p->samples);
}
