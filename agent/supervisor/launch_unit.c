#include "agent/supervisor/launch_unit.h"

#include <errno.h>

#include "agent/host/action.h"
#include "agent/host/saved_spec.h"
#include "agent/host/systemd.h"
#include "agent/supervisor/supervisor.h"
#include "core/clock.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"

#define CAPABILITIES                                                                               \
	"CapabilityBoundingSet=CAP_NET_RAW CAP_NET_ADMIN CAP_SETUID CAP_SETGID CAP_SETPCAP "       \
	"CAP_KILL CAP_CHOWN CAP_FOWNER CAP_DAC_OVERRIDE CAP_SYS_NICE CAP_BPF CAP_PERFMON"

static char *writable_paths(const struct spool *spool)
{
	scoped_free char *half = text_replace(spool->path, "\\", "\\\\");
	scoped_free char *state = text_replace(half, "\"", "\\\"");

	return text_format("ReadWritePaths=\"%s\" \"%s/evidence\"", state, state);
}

static int start_unit(const struct spool *spool, const struct spec *spec, const char *unit,
		      struct err *e)
{
	scoped_free char *program = realpath("/proc/self/exe", NULL);
	scoped_free char *description = text_format("Description=tapwitness run of %s", spec->name);
	scoped_free char *writable = writable_paths(spool);
	const char *const properties[] = {
		description,
		"Type=notify",
		"TimeoutStartSec=5min",
		"SyslogIdentifier=tapwitness",
		"Restart=on-abnormal",
		"RestartSec=100ms",
		"StartLimitIntervalSec=60",
		"StartLimitBurst=20",
		/* The recorder of a killed supervisor still has a ring to write out. */
		"KillMode=process",
		/* At shutdown the guests stop first, also those that Proxmox's HA manager runs. */
		"Before=pve-guests.service pve-ha-lrm.service libvirt-guests.service",
		spec->netns ? CAPABILITIES " CAP_SYS_ADMIN CAP_SYS_PTRACE" : CAPABILITIES,
		"ProtectSystem=strict",
		writable,
		"NoNewPrivileges=yes",
		/* ProtectKernelTunables remounts /proc, which changes a container's boot id. */
		"ReadOnlyPaths=/proc/sys /sys",
		"RestrictAddressFamilies=AF_UNIX AF_NETLINK AF_PACKET AF_INET AF_INET6",
		"RestrictNamespaces=net",
		"RestrictSUIDSGID=yes",
		"LockPersonality=yes",
		"MemoryDenyWriteExecute=yes",
		"SystemCallArchitectures=native",
		NULL,
	};
	const char *const words[] = { program, LAUNCH_SUPERVISE, spool->path, spec->name,
				      spec->saved_as };
	scoped_names struct names command = { 0 };
	scoped_names struct names argv = { 0 };

	if (!program)
		return err_set(e, errno, "cannot find this program's own file");
	for (size_t i = 0; i < ARRAY_LEN(words); i++)
		names_add(&command, words[i]);
	systemd_run_argv(&argv, unit, properties, &command);
	const int status = action_run(&argv);

	if (status < 0)
		return err_set(e, errno, "cannot run systemd-run");
	if (status != 0 && !saved_spec_read_error(spool, spec, e))
		err_set(e, 0, "systemd could not start the run; see 'journalctl -u %s'", unit);
	return status ? -1 : 0;
}

static int save_spec(const struct spool *spool, const struct spec *spec, struct err *e)
{
	scoped_run_lock struct run_lock lock = { 0 };

	if (supervisor_take_lock(&lock, spool, spec->name, false, e) < 0)
		return -1;
	saved_spec_cancel(&lock, true);
	return saved_spec_write(spool, spec, e);
}

int launch_in_unit(const struct spool *spool, struct spec *spec, struct err *e)
{
	struct run_id id;

	if (spool_new_id(&id, e) < 0)
		return -1;
	/* The last run's unit may not be quite gone, so each has a name of its own. */
	const char *digits = strchr(id.text, '-') + 1;
	scoped_free char *unit = text_format("tapwitness-%s-%s.service", spec->name, digits);

	spec->saved_as = text_format("order-%s", digits);
	spec->saved_at = clock_steady();
	if (save_spec(spool, spec, e) == 0 && start_unit(spool, spec, unit, e) == 0)
		return 0;
	saved_spec_remove(spool, spec);
	return -1;
}

static enum status supervise_saved(struct spool *spool, const char *name, const char *saved_as)
{
	scoped_spec struct spec spec;
	struct err e;

	spec_init(&spec);
	const int wanted = saved_spec_read(spool, name, saved_as, &spec, &e);
	struct run *run = wanted > 0 ? supervisor_arm(spool, &spec, NULL, &e) : NULL;

	if (wanted == 0) {
		log_line("the run of %s was stopped meanwhile", name);
		return STATUS_OK;
	}
	if (!run) {
		saved_spec_write_error(spool, &spec, &e);
		return log_error(&e);
	}
	systemd_notify_ready();
	return supervisor_run_logged(run);
}

enum status launch_supervise(const char *state, const char *name, const char *saved_as)
{
	struct spool spool;
	struct err e;
	const bool failed = spool_init(&spool, state, NULL, &e) < 0 ||
			    name_check(name, "guest name", &e) < 0 ||
			    name_check(saved_as, "order", &e) < 0;
	const enum status status = failed ? log_error(&e) : supervise_saved(&spool, name, saved_as);

	spool_free(&spool);
	return status;
}
