/* What a job needs of this host. Only the job itself reads the whole image, for its hash. */
#include <errno.h>
#include <unistd.h>

#include "agent/doctor/guest.h"
#include "agent/host/action.h"
#include "agent/jobs/disks/libarchive.h"
#include "agent/jobs/drivers/tap.h"
#include "agent/jobs/run_settings.h"
#include "core/mem.h"
#include "core/text.h"

static void check_tools(struct doctor *d, enum job_hypervisor hypervisor)
{
	static const char *const tools[][2] = { [JOB_QEMU] = { "qemu-img", "qemu-system-x86_64" },
						[JOB_LIBVIRT] = { "qemu-img", "virsh" },
						[JOB_PROXMOX] = { "qm", "pvesm" } };
	struct err e;

	for (size_t i = 0; i < ARRAY_LEN(tools[0]); i++) {
		scoped_free char *path = action_find_program(tools[hypervisor][i]);

		if (!path)
			doctor_say(d, LEVEL_PROBLEM, "job", "install it", "there is no program %s",
				   tools[hypervisor][i]);
	}
	if (!libarchive_load(&e))
		doctor_say(d, LEVEL_PROBLEM, "job", "install it", "%s", e.text);
}

static void check_file(struct doctor *d, const char *path, const char *remedy)
{
	if (path && access(path, R_OK) < 0)
		doctor_say(d, errno == EACCES ? LEVEL_UNKNOWN : LEVEL_PROBLEM, "job", remedy,
			   "cannot read %s: %s", path, strerror(errno));
}

static void check_machine(struct doctor *d, const struct job_profile *p)
{
	struct err e;

	check_file(d, p->image, "mend image");
	check_file(d, p->kernel, "mend kernel");
	check_file(d, p->initrd, "mend initrd");
	if (p->accel == JOB_KVM)
		check_file(d, "/dev/kvm", "turn KVM on, or write accel = tcg");
	if (job_bridge_check(p->bridge, &e) < 0)
		doctor_say(d, LEVEL_PROBLEM, "job", "mend that", "%s", e.text);
}

static void check_profile(struct doctor *d, const struct config_job *job)
{
	scoped_run_settings struct run_settings settings;
	scoped_spec struct spec spec;
	struct err e;

	check_tools(d, job->profile.hypervisor);
	if (job->profile.hypervisor != JOB_PROXMOX)
		check_machine(d, &job->profile);
	for (size_t i = 0; i < job->profile.samples.count; i++)
		check_file(d, job->profile.samples.items[i], "mend samples");
	run_settings_make(&settings, d->config, job, 0, NULL);
	spec_init(&spec);
	TEXT_PUT(spec.name, "%s", job->run.name);
	if (config_apply(&settings.config, spec.name, &spec, &e) < 0)
		doctor_say(d, LEVEL_PROBLEM, "start", "mend that", "its jobs would fail: %s",
			   e.text);
	else
		doctor_check_spec(d, &spec, &(struct guest_claims){ 0 });
}

bool doctor_check_jobs(struct doctor *d, const char *name)
{
	bool found = false;

	for (size_t i = 0; i < d->config->job_count; i++) {
		d->guest = d->config->jobs[i].run.name;
		if (name && !text_equal(name, d->guest))
			continue;
		check_profile(d, &d->config->jobs[i]);
		found = true;
	}
	d->guest = NULL;
	return found;
}
