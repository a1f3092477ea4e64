#include <stdio.h>

#include "agent/hypervisor/install_libvirt.h"
#include "agent/hypervisor/install_proxmox.h"
#include "cli/cli.h"
#include "core/text.h"

static int check_usage(const struct call *call, struct err *e)
{
	const char *hypervisor = call->operands[0];
	const bool is_libvirt = text_equal(hypervisor, "libvirt");
	const char *others_flag = is_libvirt ? "storage" : "trust-selinux";

	if (!is_libvirt && !text_equal(hypervisor, "proxmox"))
		return err_usage(e, "there is no hook for '%s'; give libvirt or proxmox",
				 hypervisor);
	if (cli_flag(call, others_flag))
		return err_usage(e, "--%s is not for %s", others_flag, hypervisor);
	if (call->config_error && !cli_flag(call, "remove"))
		return err_usage(
			e, "mend the configuration first, or the hook would veto every start");
	return 0;
}

static int hook_install(struct call *call, struct err *e)
{
	const char *variable = getenv("TAPWITNESS_CONFIG");
	const char *storage = cli_flag(call, "storage");
	scoped_install struct install install = {
		.config = &call->config,
		.config_given = cli_flag(call, "config") || (variable && *variable),
		.state_given = cli_flag(call, "state"),
		.remove = cli_flag(call, "remove"),
		.dry_run = cli_flag(call, "dry-run"),
	};

	if (check_usage(call, e) < 0 || install_begin(&install, &call->spool, e) < 0)
		return -1;

	const int result = text_equal(call->operands[0], "libvirt")
				   ? install_libvirt(&install, cli_flag(call, "trust-selinux"), e)
				   : install_proxmox(&install, storage ? storage : "local", e);

	/* After a failure too, if a step was done before it. */
	for (size_t i = 0; i < install.report.count && (result == 0 || install.changed); i++) {
		cli_print_field(install.report.items[i], 0);
		putchar('\n');
	}
	return result;
}

const struct verb verb_hook_install = {
	.name = "hook install",
	.operands = "libvirt|proxmox",
	.operand_help = OPERANDS({ "libvirt|proxmox", "the hypervisor on this host" }),
	.summary = "Put the hook where the hypervisor runs it, or remove it",
	.details = "Writes scripts that call this program with this --config and --state, and says "
		   "what is left to do. It refuses if the hypervisor could not run them, or if "
		   "another file is in the way. It touches no daemon and no guest.",
	.flags = FLAGS({ "remove", NULL, "take the hook away" },
		       { "storage", "NAME", "the Proxmox storage for the snippet (local)" },
		       { "trust-selinux", NULL, "libvirt may run hooks under the SELinux policy" },
		       { FLAG_DRY_RUN }),
	.operand_count = { 1, 1 },
	.lenient = true,
	.run = hook_install,
};
