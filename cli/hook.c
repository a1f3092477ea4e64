/* The hypervisors' calling conventions. */
#include "agent/hypervisor/libvirt.h"
#include "agent/hypervisor/libvirt_hotplug.h"
#include "agent/hypervisor/proxmox.h"
#include "cli/cli.h"

static int proxmox(struct call *call, struct err *e)
{
	return proxmox_hook(&call->config, call->config_error, &call->spool, call->operands[0],
			    call->operands[1], e);
}

static int libvirt(struct call *call, struct err *e)
{
	return libvirt_hook(&call->config, call->config_error, &call->spool, call->operands[0],
			    call->operands[1], e);
}

static int libvirt_network(struct call *call, struct err *e)
{
	return libvirt_network_hook(&call->config, call->config_error, &call->spool,
				    call->operands[1], e);
}

const struct verb verb_hook_proxmox = {
	.name = "hook proxmox",
	.operands = "VMID PHASE",
	.operand_help = OPERANDS({ "VMID", "the guest's number" },
				 { "PHASE", "pre-start, post-start, pre-stop or post-stop" }),
	.summary = "Be a Proxmox guest's hookscript",
	.details = "pre-start arms a run from the guest's configuration, and vetoes the start if "
		   "it cannot. post-stop seals. A guest with no [guest VMID] section, or no "
		   "policy, is isolated.",
	.operand_count = { 2, SIZE_MAX },
	.lenient = true,
	.run = proxmox,
};

const struct verb verb_hook_libvirt = {
	.name = "hook libvirt",
	.operands = "NAME OP SUBOP EXTRA",
	.operand_help = OPERANDS({ "NAME", "the domain's name" },
				 { "OP", "the operation, as libvirt gives it" },
				 { "SUBOP", "begin or end, as libvirt gives it" },
				 { "EXTRA", "libvirt's last argument, which is not used" }),
	.summary = "Be libvirt's qemu hook",
	.details = "start arms a run from the XML on stdin, and vetoes the start if it cannot. "
		   "stopped and release seal. A domain with no [guest NAME] section is left alone.",
	.operand_count = { 2, SIZE_MAX },
	.foreign_operands = 4,
	.lenient = true,
	.run = libvirt,
};

const struct verb verb_hook_libvirt_network = {
	.name = "hook libvirt-network",
	.operands = "NETWORK OP SUBOP EXTRA",
	.operand_help = OPERANDS({ "NETWORK", "the network's name" },
				 { "OP", "the operation, as libvirt gives it" },
				 { "SUBOP", "begin or end, as libvirt gives it" },
				 { "EXTRA", "libvirt's last argument, which is not used" }),
	.summary = "Be libvirt's network hook",
	.details = "port-created takes a hot-plugged NIC into its guest's run, from the XML on "
		   "stdin, and refuses the NIC if it cannot. Other operations do nothing.",
	.operand_count = { 2, SIZE_MAX },
	.foreign_operands = 4,
	.lenient = true,
	.run = libvirt_network,
};
